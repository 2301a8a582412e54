//go:build cluster

package cluster

import "testing"

// TestNode is one story, since a cluster is slow to start. Each step installs the values that it needs.
func TestNode(t *testing.T) {
	l := startLab(t)
	l.startWorkloads()
	l.step("DefaultInstallReportsAndChangesNoMount", defaultInstallReports)
	l.step("ReportingMonitorIsDeletedWhileVolumeHangs", func(l lab) { l.install(); deletedWhileVolumeHangs(l) })
	l.step("MissingPermissionIsNamed", missingPermissionIsNamed)
	l.step("KilledDaemonIsMendedInRunningPod", killedDaemonIsMended)
	l.step("RebuiltRequestsEqualKubelets", rebuiltRequestsEqualKubelets)
	l.step("VanishedMountIsMended", vanishedMountIsMended)
	l.step("SidecarMakesKubeletRaiseCondition", sidecarMakesKubeletRaiseCondition)
	l.step("PodDeletedInMidRepairGoesAway", podDeletedInMidRepair)
	l.step("DeletedDriverPodIsMendedBySuccessor", deletedDriverPodIsMended)
	l.step("HealingMonitorIsDeletedWhileVolumeHangs", func(l lab) { l.installHealing(); deletedWhileVolumeHangs(l) })
	l.step("TenRestartsLeaveMountTable", tenRestartsLeaveMountTable)
	l.step("EvictionRespectsBudget", evictionRespectsBudget)
	l.step("UpgradeInMidRepairLeavesNoBareDirectory", upgradeInMidRepair)
	l.step("UninstallInMidRepairLeavesNoBareDirectory", uninstallInMidRepair)
}

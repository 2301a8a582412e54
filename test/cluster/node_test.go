//go:build cluster

package cluster

import (
	"testing"

	"github.com/csi-medic/csi-medic/test/driver"
)

// TestNode is one story, since a cluster is slow to start. Each step installs the values that it needs.
func TestNode(t *testing.T) {
	l := startLab(t)
	l.startWorkloads()
	l.step("PlainManifestsAreAccepted", plainManifestsAreAccepted)
	l.step("OptionalObjectsAreAccepted", optionalObjectsAreAccepted)
	l.step("DefaultInstallReportsAndChangesNoMount", defaultInstallReports)
	l.step("ReportingMonitorIsDeletedWhileVolumeHangs", func(l lab) { l.install(); deletedWhileVolumeHangs(l) })
	l.step("RelayServesWithoutPrivilege", relayServesWithoutPrivilege)
	l.step("StuckProviderClientIsCuredByInstallAlone", stuckDriverIsCured)
	l.step("RepairIsTriedByHand", repairIsTriedByHand)
	l.step("MissingPermissionIsNamed", missingPermissionIsNamed)
	l.step("SecretsAreGrantedByName", secretsAreGrantedByName)
	l.step("DoctorFindsNothingMissing", doctorFindsNothingMissing)
	l.step("KilledDaemonIsRepairedInRunningPod", killedDaemonIsRepaired)
	l.step("OpenFileKeepsPodUnreadyUntilClosed", openFileKeepsPodUnready)
	l.step("RebuiltRequestsEqualKubelets", rebuiltRequestsEqualKubelets)
	l.step("ViewLeadsToRepairWithTheRightToExec", viewLeadsToRepairWithTheRightToExec)
	l.step("NodeConditionFollowsADriver", nodeConditionFollowsADriver)
	l.step("DoctorsValuesMakeRepairsWork", doctorsValuesMakeRepairsWork)
	l.step("PausingNeedsNoRestart", pausingNeedsNoRestart)
	l.step("VanishedMountIsRepaired", vanishedMountIsRepaired)
	l.step("SidecarMakesKubeletRaiseCondition", sidecarMakesKubeletRaiseCondition)
	l.step("PodDeletedInMidRepairGoesAway", func(l lab) { podDeletedInMidRepair(l, "doomed", driver.LandLate) })
	l.step("PodDeletedAfterMountLandedGoesAway", func(l lab) { podDeletedInMidRepair(l, "landed", driver.HoldAfter) })
	l.step("DeletedDriverPodIsRepairedBySuccessor", deletedDriverPodIsRepaired)
	l.step("ApplicationsGoOnThroughDriverRestart", applicationsGoOnThroughDriverRestart)
	l.step("RepairingMonitorIsDeletedWhileVolumeHangs", func(l lab) { l.installRepairing(); deletedWhileVolumeHangs(l) })
	l.step("KilledMonitorHasSuccessorWhileVolumeHangs", killedWhileVolumeHangs)
	l.step("TenRestartsLeaveMountTable", tenRestartsLeaveMountTable)
	l.step("RunsInItsOwnNamespaceOnTheNodesNetwork", runsInItsOwnNamespaceOnTheNodesNetwork)
	l.step("ReadmeLeadsToAFirstRepair", readmeLeadsToAFirstRepair)
	l.step("UpgradeFromReleaseDuringOutage", upgradeFromReleaseDuringOutage)
	l.step("WritesAreConfinedToTheTokensNode", writesAreConfinedToTheTokensNode)
	l.step("EvictionRespectsBudget", evictionRespectsBudget)
	l.step("UpgradeInMidRepairLeavesNoUnmountedMountPoint", upgradeInMidRepair)
	l.step("UninstallInMidRepairLeavesNoUnmountedMountPoint", uninstallInMidRepair)
}

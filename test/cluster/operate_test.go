//go:build cluster

package cluster

import (
	"os"
	"slices"
	"strconv"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"sigs.k8s.io/secrets-store-csi-driver/provider/v1alpha1"

	"github.com/csi-medic/csi-medic/test/provider"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func (l lab) inMonitor(args ...string) string {
	l.Helper()
	return l.kubectl(append([]string{"-n", "kube-system", "exec", l.monitorPod(), "--", "csi-medic"}, args...)...)
}

func plainManifestsAreAccepted(l lab) {
	for _, name := range []string{"report-only.yaml", "heal.yaml"} {
		l.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", "../../deploy/manifests/"+name)
	}
}

func relayServesWithoutPrivilege(l lab) {
	require.NoError(l, os.MkdirAll(l.onNode("/run/providers"), 0o755))
	vault, err := provider.Start(l.onNode("/run/providers/vault.sock"))
	require.NoError(l, err)
	defer vault.Stop()
	l.install("providers.enabled=true", "providers.dirs={/run/providers}", "providers.relayDir=/var/lib/relay")

	conn, err := grpc.NewClient("unix://"+l.onNode("/var/lib/relay/vault.sock"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(l, err)
	defer func() { assert.NoError(l, conn.Close()) }()
	l.await("an answer through the relay", func() bool {
		_, err := v1alpha1.NewCSIDriverProviderClient(conn).Version(l.ctx, &v1alpha1.VersionRequest{})
		return err == nil
	})
	assert.Empty(l, logged[event.WatchDegraded](l))
}

func repairIsTriedByHand(l lab) {
	l.install("manualHeal=true")
	l.ctl("plain", "kill", "spare")
	assert.Equal(l, event.ReportOnly, awaitEvent[event.RepairSkipped](l, "spare").Cause)
	assert.Contains(l, l.inMonitor("status"), "Unhealthy")
	l.inMonitor("heal", "spare")
	l.awaitWritable("spare")
}

func pausingNeedsNoRestart(l lab) {
	l.installRepairing()
	pod := l.monitorPod()
	setPaused := func(paused bool) {
		value := strconv.FormatBool(paused)
		l.installRepairing("config.paused=" + value)
		// A change to the pod has kubelet refresh its ConfigMap now, and not within a minute.
		l.kubectl("-n", "kube-system", "annotate", "--overwrite", pod, "paused="+value)
		l.await("the reload", func() bool {
			return slices.ContainsFunc(logged[event.ConfigReloaded](l), func(e event.ConfigReloaded) bool { return e.Paused == paused })
		})
	}
	setPaused(true)
	l.ctl("plain", "kill", "locked")
	assert.Equal(l, event.Paused, awaitEvent[event.RepairSkipped](l, "locked").Cause)
	setPaused(false)
	l.awaitWritable("locked")
	assert.Equal(l, pod, l.monitorPod())
}

func doctorFindsNothingMissing(l lab) {
	l.installRepairing()
	assert.Regexp(l, `(?s)ok +privileges.*ok +host PIDs.*ok +mount propagation.*ok +API permissions`, l.inMonitor("doctor"))
}

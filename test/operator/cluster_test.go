package operator

import (
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csi-medic/csi-medic/internal/report"
	"github.com/csi-medic/csi-medic/internal/report/summary"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/simulated"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestClusterViewLeadsToARepairThroughTheBinaryAsAPlugin(t *testing.T) {
	b := newAPIBed(t, "data")
	m := b.daemonSet()
	port := &httputil.ReverseProxy{
		Transport: &http.Transport{DisableKeepAlives: true},
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL = &url.URL{Scheme: "http", Host: address(t, m), Path: summary.Path}
		},
	}
	api := simulated.Start(t, func(o *simulated.Objects) {
		o.AddNode("node", "a", port)
		web := simulated.Pod("shop", "web", "node", "data")
		web.UID = types.UID(b.pod.UID)
		o.Pods, o.Claims["shop/data"] = append(o.Pods, web), b.volumes["data"].Name
		o.Exec = func(_ string, command []string, out, errOut io.Writer) int {
			cmd := b.Command(command[1], command[2:]...)
			cmd.Stdout, cmd.Stderr = out, errOut
			_ = cmd.Run() // the status says it all
			return cmd.ProcessState.ExitCode()
		}
	})
	kubeconfig := "--kubeconfig=" + api.Kubeconfig
	link := filepath.Join(t.TempDir(), "kubectl-csi_medic")
	require.NoError(t, os.Symlink(node.MonitorBinary(t), link))
	plugin := func(args ...string) result { return run(t, exec.Command(link, append(args, kubeconfig)...)) }

	b.awaitVolume(b.volumes["data"], healthy)
	b.volumes["data"].KillDaemon()
	b.awaitVolume(b.volumes["data"], func(v report.VolumeStatus) bool { return v.Cause == event.ReportOnly })
	assert.Regexp(t, `\nshop +data +web +node +a +Unhealthy +Disconnected +ReportOnly .*kubectl csi-medic heal -n shop pvc/data\n`,
		b.exits(0, "status", "--cluster", kubeconfig, "--node-timeout=1m").out)

	assert.Contains(t, plugin("pause", "web").out, "Paused")
	refused := plugin("heal", "-n", "shop", "pvc/data")
	assert.Equal(t, 1, refused.code)
	assert.Contains(t, refused.err, "paused")
	assert.Zero(t, plugin("resume", "node").code)
	assert.Regexp(t, `\(pod shop/web\)\n.*works again`, plugin("heal", "-n", "shop", "pvc/data").out)
	_, err := b.container.Read("/data/file")
	assert.NoError(t, err)
	b.awaitVolume(b.volumes["data"], healthy)
	assert.Contains(t, plugin("status", "--node-timeout=1m").out, "Nodes: 1 of 1 answered. Volumes: 1, unhealthy: 0")

	assert.Contains(t, b.exits(1, "status", kubeconfig).err, "--kubeconfig needs --cluster")
	assert.Contains(t, b.exits(1, "status", "-o", "wide").err, "needs --cluster")
}

//go:build cluster

package cluster

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func applicationsGoOnThroughDriverRestart(l lab) {
	l.install("heal={held,unheld}", "config.drivers.held.hold=80s")
	l.startApplications()
	l.must(l.shell("nginx", "echo hello >/pages/index.html"))
	l.await("the pages to be held", func() bool { return strings.Contains(l.inMonitor("status", "-o", "json"), `"Held"`) })
	address := l.kubectl("get", "pod", "nginx", "-o", "jsonpath={.status.podIP}")
	get := func(query string) (string, error) {
		return l.node("busybox", "wget", "-qO-", "-Y", "off", fmt.Sprintf("http://%s/index.html?%s", address, query))
	}
	l.await("nginx to listen", func() bool { _, err := get("first"); return err == nil })

	served, failures := 0, []string(nil)
	ctx, stop := context.WithCancel(l.ctx)
	var client sync.WaitGroup
	defer client.Wait()
	defer stop()
	client.Go(func() {
		for ctx.Err() == nil {
			if page, err := get("during"); err == nil && page == "hello" {
				served++
			} else {
				failures = append(failures, fmt.Sprintf("%q, %v", page, err))
			}
		}
	})
	l.kubectl("delete", "pod", "-l", "driver in (held, unheld)")
	outage := awaitEvent[event.VolumeRecovered](l, "pages")
	assert.Equal(l, "SIGUSR1", awaitEvent[event.ContainerSignaled](l, "logs").Signal)
	l.await("nginx to write its log again", func() bool {
		l.must(get("after"))
		return strings.Contains(l.inVolume("unheld", "logs", "access.log"), "?after")
	})
	stop()
	client.Wait()
	l.Logf("nginx served %d requests through an outage of %v", served, outage.Downtime)
	assert.Positive(l, served)
	assert.Empty(l, failures)
	assert.Equal(l, "0", l.restartCounts("nginx"))
	l.awaitOutput("ContainerSignaled", "describe", "pod", "nginx")

	assert.Equal(l, "keeper", awaitEvent[event.ContainerStopping](l, "logs").Container)
	l.await("kubelet to start that container again, and no other", func() bool {
		return l.inVolume("unheld", "logs", "kept") == "started\nstarted\n" && l.restartCounts("keeper") == "0 1"
	})
	l.awaitCondition("nginx", "csi-medic/VolumesHealthy", "True")
	l.awaitCondition("keeper", "csi-medic/VolumesHealthy", "True")
	l.kubectl("delete", "-f", "testdata/applications.yaml", "--timeout=60s")
}

// startApplications gives them drivers of their own, whose restart disturbs no other test.
func (l lab) startApplications() {
	l.importNginx()
	for name, claim := range map[string]string{"held": "pages", "unheld": "logs"} {
		require.NoError(l, os.MkdirAll(l.onNode("/var/lib/kubelet/plugins/"+name), 0o750))
		l.apply(render(l, "driver", driverSpec{Name: name}), render(l, "claim", claimSpec{Name: claim, Driver: name}))
	}
	for _, name := range []string{"held", "unheld"} {
		l.awaitOutput("<"+name+">", "get", "csinode", "lab", "-o", "jsonpath={range .spec.drivers[*]}<{.name}>{end}")
	}
	l.kubectl("apply", "-f", "testdata/applications.yaml")
	l.kubectl("wait", "pod/nginx", "pod/keeper", "--for=condition=ContainersReady", "--timeout=90s")
}

// importNginx makes an image of this machine's nginx and its libraries.
func (l lab) importNginx() {
	root, nginx := l.TempDir(), sandbox.NeedProgram(l, "nginx")
	libraries := regexp.MustCompile(`/\S+`).FindAllString(l.must(l.command("", "ldd", nginx)), -1)
	l.must(l.command("", append([]string{"cp", "--dereference", "--parents", "-t", root}, libraries...)...))
	l.must(l.command("", "cp", nginx, sandbox.NeedProgram(l, "busybox"), root))
	require.NoError(l, os.MkdirAll(root+"/etc", 0o755))
	require.NoError(l, os.WriteFile(root+"/etc/passwd", []byte("root:x:0:0::/:\n"), 0o644))
	require.NoError(l, os.WriteFile(root+"/etc/group", []byte("root:x:0:\n"), 0o644))
	l.must(l.command("", "./kube-lab", "image", l.dir, "nginx:dev", root, "/nginx -c /config/nginx.conf -e stderr"))
}

// inVolume returns a file as the driver has stored it, or "".
func (l lab) inVolume(name, handle, file string) string {
	text, _ := os.ReadFile(driver.Config{Dir: l.onNode("/var/lib/testbed/" + name)}.Backing(handle) + "/" + file)
	return string(text)
}

func (l lab) restartCounts(pod string) string {
	return l.kubectl("get", "pod", pod, "-o", "jsonpath={.status.containerStatuses[*].restartCount}")
}

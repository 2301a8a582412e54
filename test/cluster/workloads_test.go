//go:build cluster

package cluster

import (
	"os"
	"slices"
	"strings"
	"text/template"

	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
)

// The data of the templates in testdata/objects.yaml.
type (
	driverSpec struct {
		Name string
		// Full turns on all that changes kubelet's requests. Sidecar puts the proxy in front.
		Full, Sidecar bool
	}
	claimSpec struct{ Name, Driver, Mode, Options, Source string }
	podSpec   struct {
		Name  string
		Gated bool
	}
)

func render[S driverSpec | claimSpec | podSpec](l lab, name string, spec S) string {
	var text strings.Builder
	require.NoError(l, template.Must(template.ParseFiles("testdata/objects.yaml")).ExecuteTemplate(&text, name, spec))
	return text.String()
}

// startWorkloads starts the drivers and every test's pods at once. Each test has volumes of its own.
func (l lab) startWorkloads() {
	var documents []string
	for _, spec := range []driverSpec{{Name: "plain"}, {Name: "full", Full: true}, {Name: "proxied", Sidecar: true}} {
		require.NoError(l, os.MkdirAll(l.onNode("/var/lib/kubelet/plugins/"+spec.Name), 0o750))
		documents = append(documents, render(l, "driver", spec))
	}
	secrets := "nodeStageSecretRef: {namespace: default, name: stage}, nodePublishSecretRef: {namespace: default, name: publish}"
	for _, spec := range []claimSpec{
		{Name: "fields", Driver: "full", Mode: "ReadWriteOnce", Options: "noatime, nosuid", Source: "fsType: fuse, volumeAttributes: {shade: red}, " + secrets},
		{Name: "simple", Driver: "plain", Mode: "ReadWriteOnce"}, {Name: "locked", Driver: "plain", Source: secrets},
		{Name: "shapes", Driver: "plain"}, {Name: "budgeted", Driver: "plain"}, {Name: "gated", Driver: "plain"},
		{Name: "doomed", Driver: "plain"}, {Name: "landed", Driver: "plain"}, {Name: "spare", Driver: "plain"}, {Name: "behind", Driver: "proxied"},
	} {
		documents = append(documents, render(l, "claim", spec))
	}
	l.apply(documents...)
	for _, name := range []string{"plain", "full", "proxied"} {
		l.awaitOutput(name, "get", "csinode", "lab", "-o", "jsonpath={.spec.drivers[*].name}")
	}

	l.kubectl("apply", "-f", "testdata/workloads.yaml")
	documents = nil
	for _, name := range []string{"gated", "locked", "doomed", "landed", "spare", "behind"} {
		documents = append(documents, render(l, "pod", podSpec{Name: name, Gated: name == "gated"}))
	}
	l.apply(documents...)
	// The test stands in for the external attacher.
	var attachments []string
	l.await("two VolumeAttachments", func() bool {
		attachments = strings.Fields(l.kubectl("get", "volumeattachments", "-o", "name"))
		return len(attachments) == 2
	})
	for _, name := range attachments {
		l.kubectl("patch", name, "--subresource=status", "--type=merge", "-p", `{"status":{"attached":true,"attachmentMetadata":{"via":"`+name+`"}}}`)
	}
	l.kubectl("wait", "pods", "--all", "--for=condition=ContainersReady", "--timeout=120s")
}

func (l lab) control(name string) driver.Control {
	return driver.Config{Dir: l.onNode("/var/lib/testbed/" + name)}.Control()
}

// ctl runs in the driver's container, since the PIDs of its daemons are of that namespace.
func (l lab) ctl(name string, args ...string) {
	l.Helper()
	l.kubectl(append([]string{"exec", "daemonset/" + name, "-c", "driver", "--", "/testbed", "ctl", "-dir", "/var/lib/testbed/" + name}, args...)...)
}

// inject adds a fault for the rest of the test.
func (l lab) inject(name string, fault driver.Fault) {
	require.NoError(l, l.control(name).Inject(fault))
	l.Cleanup(func() { l.clearFaults(name) })
}

func (l lab) clearFaults(name string) {
	require.NoError(l, l.control(name).Clear())
	require.NoError(l, l.control(name).Release())
}

func (l lab) calls(name, handle string) []driver.Call {
	calls, err := l.control(name).Calls(driver.Stage, driver.Publish)
	require.NoError(l, err)
	return slices.DeleteFunc(calls, func(c driver.Call) bool { return handle != "" && c.VolumeID != handle })
}

// holdRepair kills a volume's daemon, and returns once the repair waits in the driver.
func (l lab) holdRepair(handle string, fault driver.Kind) {
	l.inject("plain", driver.Fault{Kind: fault, Method: driver.Publish, VolumeID: handle})
	l.ctl("plain", "kill", handle)
	l.await("a held publish", func() bool {
		return slices.ContainsFunc(l.calls("plain", handle), func(c driver.Call) bool { return c.State == driver.Held })
	})
	require.Equal(l, fault != driver.HoldAfter, len(l.mounts("/pv-"+handle+"/mount")) == 0, "whether nothing is mounted at the path")
}

func (l lab) shell(pod, script string) (string, error) {
	return l.node("kubectl", "exec", pod, "--", "/busybox", "sh", "-ec", script)
}

func (l lab) awaitWritable(pod string) {
	l.Helper()
	l.await(pod+" to write to its volume", func() bool {
		_, err := l.shell(pod, "echo again >/data/again")
		return err == nil
	})
	require.Equal(l, "0", l.kubectl("get", "pod", pod, "-o", "jsonpath={.status.containerStatuses[0].restartCount}"))
}

func (l lab) awaitCondition(pod, condition, status string) {
	l.Helper()
	l.awaitOutput(status, "get", "pod", pod, "-o", `jsonpath={.status.conditions[?(@.type=="`+condition+`")].status}`)
}

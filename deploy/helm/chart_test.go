package helm

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/csi-medic/csi-medic/internal/config"
	"github.com/csi-medic/csi-medic/internal/kube"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func monitorOf(t *testing.T, rendered string) corev1.Container {
	sets := objects[appsv1.DaemonSet](t, rendered, "DaemonSet")
	require.Len(t, sets, 1)
	return sets[0].Spec.Template.Spec.Containers[0]
}

func granted(t *testing.T, rendered string) (all []string) {
	for _, role := range append(objects[rbacv1.Role](t, rendered, "ClusterRole"), objects[rbacv1.Role](t, rendered, "Role")...) {
		for _, rule := range role.Rules {
			require.Len(t, rule.APIGroups, 1)
			for _, name := range rule.Resources {
				resource, sub, _ := strings.Cut(name, "/")
				for _, verb := range rule.Verbs {
					all = append(all, kube.Permission{
						Verb: kube.Verb(verb), Group: rule.APIGroups[0], Resource: resource, Subresource: sub, Namespace: role.Namespace,
					}.String())
				}
			}
		}
	}
	return all
}

func TestEachVerbComesOnlyWithItsFeature(t *testing.T) {
	for values, features := range map[string]kube.Features{
		"image.tag=dev":           {Events: true, Condition: true},
		"secretNamespaces={shop}": {Events: true, Condition: true},
		"events.enabled=false,podCondition.enabled=false": {},
		"nodeCondition.enabled=true":                      {Events: true, Condition: true, NodeCondition: true},
		"manualHeal=true":                                 {Events: true, Condition: true, Repair: true},
		"heal={a},secretNamespaces={shop,b}":              {Events: true, Condition: true, Repair: true, SecretNamespaces: []string{"shop", "b"}},
		"heal={*},eviction.enabled=true":                  {Events: true, Condition: true, Repair: true, Eviction: true},
	} {
		var needed []string
		for _, p := range features.Permissions() {
			needed = append(needed, p.String())
		}
		assert.ElementsMatch(t, needed, granted(t, render(t, "--set", values)), values)
	}
}

func TestDefaultOnlyReports(t *testing.T) {
	monitor := monitorOf(t, render(t))
	assert.NotContains(t, strings.Join(monitor.Args, " "), "--heal")
	assert.Contains(t, monitor.Args, "--logging-format=json")
	assert.Nil(t, monitor.SecurityContext.Privileged)
	assert.True(t, *monitor.SecurityContext.ReadOnlyRootFilesystem)
	assert.Equal(t, corev1.VolumeMount{
		Name: "kubelet", MountPath: "/var/lib/kubelet", ReadOnly: true, MountPropagation: new(corev1.MountPropagationHostToContainer),
	}, monitor.VolumeMounts[0])
}

func TestValuesReachTheMonitor(t *testing.T) {
	monitor := monitorOf(t, render(t, "--set=heal={a,b},kubeletDir=/var/lib/k0s/kubelet/,seLinuxOptions.type=super_t,image.repository=r,image.tag=t"))
	assert.Equal(t, "r:t", monitor.Image)
	assert.Subset(t, monitor.Args, []string{"--heal=a", "--heal=b", "--kubelet-dir=/var/lib/k0s/kubelet"})
	assert.Equal(t, &corev1.SecurityContext{
		Privileged: new(true), RunAsUser: new(int64(0)), ReadOnlyRootFilesystem: new(true), SELinuxOptions: &corev1.SELinuxOptions{Type: "super_t"},
	}, monitor.SecurityContext)
	assert.Equal(t, corev1.VolumeMount{
		Name: "kubelet", MountPath: "/var/lib/k0s/kubelet", MountPropagation: new(corev1.MountPropagationBidirectional),
	}, monitor.VolumeMounts[0])
}

// policyOf reads the rendered configuration as the monitor does.
func policyOf(t *testing.T, rendered string) repair.Policy {
	path := filepath.Join(t.TempDir(), "config.yaml")
	require.NoError(t, os.WriteFile(path, []byte(objects[corev1.ConfigMap](t, rendered, "ConfigMap")[0].Data["config.yaml"]), 0o600))
	file, err := config.Open(path)
	require.NoError(t, err)
	return file.Policy()
}

func TestMonitorAcceptsTheConfiguration(t *testing.T) {
	policy := policyOf(t, render(t, "--values=../examples/efs-failover.values.yaml", "--set=config.paused=true"))
	assert.True(t, policy.Paused)
	assert.Contains(t, policy.Failover[0].Alternatives[0].VolumeContext, "mounttargetipmap", "a null must survive helm")
}

func TestWaitsAndDriverSettingsReachTheMonitor(t *testing.T) {
	rendered := render(t, "--set=mountWait=1m,reopenGrace=5s",
		"--set=config.drivers.d.probeFile=dir/.healthz,config.drivers.d.neverUnpublish=true,config.drivers.d.remountFenced=true,config.drivers.d.hold=60s")
	assert.Subset(t, monitorOf(t, rendered).Args, []string{"--mount-wait=1m", "--reopen-grace=5s"})
	assert.Equal(t, repair.DriverPolicy{ProbeFile: "dir/.healthz", NeverUnpublish: true, RemountFenced: true, Hold: event.Duration(time.Minute)}, policyOf(t, rendered).Drivers["d"])
}

// A user may pin image.tag, and a monitor does not start with a flag that it does not know.
func TestReleasedValuesGiveOnlyReleasedFlags(t *testing.T) {
	text, err := os.ReadFile("../../test/compat/testdata/flags.txt")
	require.NoError(t, err)
	var released []string
	for line := range strings.Lines(string(text)) {
		if words := strings.Fields(line); words[0] == "run" {
			released = append(released, words[1])
		}
	}
	for _, chart := range []string{"./csi-medic", withReleasedDefaults(t)} {
		for _, values := range []string{"image.tag=released", "heal={d},eviction.enabled=true,providers.enabled=true,providers.relayDir=/relay"} {
			rendered, err := templateChart(t, chart, "--set", values)
			require.NoError(t, err)
			for _, arg := range monitorOf(t, rendered).Args[1:] {
				name, _, _ := strings.Cut(arg, "=")
				assert.Contains(t, released, name, values)
			}
		}
	}
}

func TestListThatIsSetEmptyIsAsIfNotGiven(t *testing.T) {
	for _, c := range []struct{ others, lists string }{
		{"image.tag=dev", "heal={},providers.moved={},extraSocketDirs={}"},
		{"heal={d},providers.serveOldSockets=true", "secrets={},secretNamespaces={},providers.moved={}"},
	} {
		assert.Equal(t, render(t, "--set", c.others), render(t, "--set", c.others, "--set", c.lists), c.lists)
		assert.Equal(t, notes(t, c.others), notes(t, c.others+","+c.lists), c.lists)
	}
}

func TestMistakesAreRefused(t *testing.T) {
	for values, hint := range map[string]string{
		"heals={a}": "heals", "heal={a b}": "heal", "kubeletDir=kubelet": "kubeletDir", "config.pause=true": "pause",
		"eviction.enabled=true":                       "none is named",
		"eviction.enabled=true,heal={}":               "none is named",
		"secretNamespaces={Shop}":                     "secretNamespaces",
		"providers.relayDir=/relay":                   "providers.enabled",
		"stateDir=/var/lib/kubelet/own":               "double",
		"extraSocketDirs={/var/lib}":                  "detaching",
		"reopenGrace=soon":                            "reopenGrace",
		"config.drivers.d.probeFile=/etc/x":           "probeFile",
		"config.drivers.d.probeFile=a/../../x":        "probeFile",
		"secrets={name}":                              "secrets",
		"secrets={shop/}":                             "secrets",
		"secrets={shop/*}":                            "secrets",
		"networkPolicy.from[0].podSelectors.a=b":      "podSelectors",
		"networkPolicy.enabled=true,hostNetwork=true": "firewall",
		"dnsPolicy=None":                              "dnsPolicy",
		"config.drivers.d.hold=60":                    "hold",
		"config.drivers.d.neverUnpublish=yes":         "neverUnpublish",
	} {
		_, err := template(t, "--set", values)
		assert.ErrorContains(t, err, hint, values)
	}
}

func TestMonitoringIsOffered(t *testing.T) {
	rendered := render(t, "--set=podMonitor.enabled=true,prometheusRule.enabled=true,prometheusRule.labels.release=p")
	assert.Len(t, objects[map[string]any](t, rendered, "PodMonitor"), 1)
	text, err := os.ReadFile("csi-medic/files/prometheus-rules.yaml")
	require.NoError(t, err)
	var rules map[string]any
	require.NoError(t, yaml.Unmarshal(text, &rules))
	assert.Equal(t, rules, objects[map[string]any](t, rendered, "PrometheusRule")[0]["spec"])
}

func TestRelayExampleRenders(t *testing.T) {
	monitor := monitorOf(t, render(t, "--values=../examples/secrets-store-relay.values.yaml"))
	assert.Contains(t, monitor.Args, "--relay-dir=/var/lib/csi-medic/providers")
	assert.Contains(t, monitor.VolumeMounts, corev1.VolumeMount{Name: "sockets-2", MountPath: "/var/lib/csi-medic/providers"})
}

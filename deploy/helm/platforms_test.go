package helm

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func podOf(t *testing.T, rendered string) corev1.PodTemplateSpec {
	return objects[appsv1.DaemonSet](t, rendered, "DaemonSet")[0].Spec.Template
}

// constraints has the fields of OpenShift's SecurityContextConstraints that the chart sets.
type constraints struct {
	metav1.TypeMeta
	Metadata                                                     metav1.ObjectMeta
	AllowPrivilegedContainer, AllowPrivilegeEscalation           bool
	AllowHostPID, AllowHostIPC, AllowHostNetwork, AllowHostPorts bool
	AllowHostDirVolumePlugin, ReadOnlyRootFilesystem             bool
	AllowedCapabilities, RequiredDropCapabilities                []corev1.Capability
	Volumes                                                      []string
	RunAsUser, SELinuxContext, FSGroup, SupplementalGroups       struct{ Type string }
}

func TestOpenShiftConstraintsAllowJustWhatThePodAsks(t *testing.T) {
	assert.NotContains(t, render(t), "openshift")
	for _, values := range []string{"image.tag=dev", "providers.enabled=true,providers.relayDir=/relay", "heal={d},hostNetwork=true"} {
		rendered := render(t, "--values=../examples/openshift.values.yaml", "--set", values)
		scc, pod := objects[constraints](t, rendered, "SecurityContextConstraints")[0], podOf(t, rendered).Spec
		asked := pod.Containers[0].SecurityContext
		assert.Equal(t, asked.Privileged != nil, scc.AllowPrivilegedContainer, values)
		var capabilities corev1.Capabilities
		if asked.Capabilities != nil {
			capabilities = *asked.Capabilities
		}
		assert.Equal(t, capabilities, corev1.Capabilities{Add: scc.AllowedCapabilities, Drop: scc.RequiredDropCapabilities}, values)
		assert.Equal(t, []bool{pod.HostPID, pod.HostIPC, pod.HostNetwork, pod.HostNetwork},
			[]bool{scc.AllowHostPID, scc.AllowHostIPC, scc.AllowHostNetwork, scc.AllowHostPorts}, values)
		for _, v := range pod.Volumes {
			source, err := yaml.Marshal(v.VolumeSource)
			require.NoError(t, err)
			kind, _, _ := strings.Cut(string(source), ":")
			assert.Contains(t, scc.Volumes, kind)
		}
		role := objects[rbacv1.Role](t, rendered, "Role")[0]
		assert.Equal(t, []string{scc.Metadata.Name}, role.Rules[0].ResourceNames)
		assert.Equal(t, role.Name, objects[rbacv1.RoleBinding](t, rendered, "RoleBinding")[0].RoleRef.Name)
	}
}

func TestQuotaComesWhereGKEWantsIt(t *testing.T) {
	const gke = "--kube-version=v1.34.1-gke.100 "
	for args, wanted := range map[string]bool{
		gke + "--namespace=storage": true,
		gke:                         false,
		"--namespace=storage":       false,
		gke + "--namespace=storage --set=priorityClassName=ours":      false,
		gke + "--namespace=storage --set=priorityQuota.enabled=false": false,
		"--set=priorityQuota.enabled=true":                            true,
	} {
		quotas := objects[corev1.ResourceQuota](t, render(t, strings.Fields(args)...), "ResourceQuota")
		if assert.Equal(t, wanted, len(quotas) == 1, args) && wanted {
			assert.Equal(t, []string{"system-node-critical"}, quotas[0].Spec.ScopeSelector.MatchExpressions[0].Values)
		}
	}
}

func TestServiceNamesResolveOnTheHostsNetwork(t *testing.T) {
	for values, policy := range map[string]corev1.DNSPolicy{
		"hostNetwork=false": "", "hostNetwork=true": corev1.DNSClusterFirstWithHostNet, "hostNetwork=true,dnsPolicy=Default": corev1.DNSDefault,
	} {
		assert.Equal(t, policy, podOf(t, render(t, "--set", values)).Spec.DNSPolicy, values)
	}
}

func TestSidecarPatchesSendOnlyKubeletThroughTheProxy(t *testing.T) {
	for _, name := range []string{"efs-sidecar.patch.yaml", "nfs-sidecar.patch.yaml"} {
		text, err := os.ReadFile(filepath.Join("../examples", name))
		require.NoError(t, err)
		var patch appsv1.DaemonSet
		require.NoError(t, yaml.UnmarshalStrict(text, &patch), name)

		pod := patch.Spec.Template.Spec
		require.Len(t, pod.Containers, 3, "the driver, the registrar and the liveness probe")
		ownSocket := strings.TrimPrefix(pod.Containers[0].Env[0].Value, "unix://")
		for _, client := range append(pod.Containers[1:], pod.InitContainers[0]) {
			assert.Contains(t, client.Args, "--csi-address="+ownSocket, "%s in %s", client.Name, name)
		}
		assert.Contains(t, pod.InitContainers[0].Args, "--csi-listen=/csi/csi.sock")
	}
}

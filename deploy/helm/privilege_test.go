package helm

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
)

// What the policies refuse is tested against an API server, in test/cluster.
func policiesOf(t *testing.T, rendered string) []admissionv1.ValidatingAdmissionPolicy {
	return objects[admissionv1.ValidatingAdmissionPolicy](t, rendered, "ValidatingAdmissionPolicy")
}

func TestSecretsAreGrantedByName(t *testing.T) {
	const grants = "--set=secrets={shop/a,7/1.5,shop/b,whole/c},secretNamespaces={whole}"
	rendered := render(t, grants, "--set=heal={d}")
	names := map[string][]string{}
	for _, role := range objects[rbacv1.Role](t, rendered, "Role") {
		require.Len(t, role.Rules, 1)
		assert.Equal(t, []string{"get"}, role.Rules[0].Verbs)
		names[role.Namespace] = role.Rules[0].ResourceNames
	}
	assert.Equal(t, map[string][]string{"shop": {"a", "b"}, "7": {"1.5"}, "whole": nil}, names)
	assert.Len(t, objects[rbacv1.RoleBinding](t, rendered, "RoleBinding"), 3)

	assert.Empty(t, objects[rbacv1.Role](t, render(t, grants), "Role"), "a monitor that only reports needs no Secret")
	assert.Empty(t, objects[rbacv1.Role](t, render(t, "--set=heal={d},secrets={}"), "Role"), "the README's command, for a driver with no Secret")
}

func TestNotesNameTheNamespacesWhoseSecretsCanAllBeRead(t *testing.T) {
	for _, repairs := range []string{"heal={d}", "manualHeal=true"} {
		assert.Contains(t, notes(t, repairs+",secretNamespaces={kube-system,shop}"), "every Secret in these namespaces: kube-system, shop\n")
	}
	for _, values := range []string{"secretNamespaces={shop}", "heal={d},secrets={shop/a}"} {
		assert.NotContains(t, notes(t, values), "every Secret", values)
	}
}

func TestAdmissionPolicyComesWhereTheClusterHasIt(t *testing.T) {
	for arg, policies := range map[string]int{
		"--kube-version=1.29.9": 0, "--kube-version=1.30.0-eks-1": 2, "--kube-version=1.34.0": 2, "--set=admissionPolicy.enabled=false": 0,
	} {
		rendered := render(t, arg)
		assert.Len(t, policiesOf(t, rendered), policies, arg)
		assert.Len(t, objects[admissionv1.ValidatingAdmissionPolicyBinding](t, rendered, "ValidatingAdmissionPolicyBinding"), policies, arg)
	}
}

func TestAdmissionPolicyNamesTheReleasesServiceAccount(t *testing.T) {
	for _, policy := range policiesOf(t, render(t, "--namespace=storage")) {
		assert.Equal(t, "request.userInfo.username == 'system:serviceaccount:storage:csi-medic'", policy.Spec.MatchConditions[0].Expression)
	}
}

func TestNetworkPolicyAdmitsOnlyThePeersNamed(t *testing.T) {
	assert.NotContains(t, render(t), "kind: NetworkPolicy")
	specWith := func(values string) networkingv1.NetworkPolicySpec {
		rendered := render(t, "--set=networkPolicy.enabled=true,"+values)
		spec := objects[networkingv1.NetworkPolicy](t, rendered, "NetworkPolicy")[0].Spec
		assert.Equal(t, podOf(t, rendered).Labels, spec.PodSelector.MatchLabels)
		return spec
	}
	closed := specWith("httpPort=9000")
	assert.Empty(t, closed.Ingress)
	assert.Equal(t, []networkingv1.PolicyType{"Ingress"}, closed.PolicyTypes)

	open := specWith("httpPort=9000,networkPolicy.from[0].ipBlock.cidr=10.0.0.0/28,networkPolicy.egress[0].ports[0].port=443")
	assert.Equal(t, []networkingv1.PolicyType{"Ingress", "Egress"}, open.PolicyTypes)
	assert.Equal(t, 9000, open.Ingress[0].Ports[0].Port.IntValue())
	assert.Equal(t, "10.0.0.0/28", open.Ingress[0].From[0].IPBlock.CIDR)
	assert.Equal(t, 443, open.Egress[0].Ports[0].Port.IntValue())
}

func TestUpgradeWithTheReleasedDefaultsIsConfined(t *testing.T) {
	values := "--set=heal={d},secretNamespaces={shop},eviction.enabled=true,providers.enabled=true"
	rendered, err := templateChart(t, withReleasedDefaults(t), values)
	require.NoError(t, err)
	assert.Len(t, policiesOf(t, rendered), 2)
	assert.Equal(t, granted(t, render(t, values)), granted(t, rendered))
}

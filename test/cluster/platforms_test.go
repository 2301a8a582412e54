//go:build cluster

package cluster

import "github.com/stretchr/testify/assert"

// This is what can be run of docs/platforms.md: the API server here admits the priority class without a quota too.
func runsInItsOwnNamespaceOnTheNodesNetwork(l lab) {
	l.uninstall()
	l.must(l.node("sh", "-ec", shellBlocks(l, "docs/platforms.md", "A namespace other than kube-system")[0]))
	l.must(l.node("helm", "install", "csi-medic", chart, "-n", "csi-medic", "--set=hostNetwork=true,priorityQuota.enabled=true"))
	defer func() {
		l.must(l.node("helm", "uninstall", "csi-medic", "-n", "csi-medic"))
		l.kubectl("-n", "csi-medic", "wait", "pods", "--all", "--for=delete", "--timeout=60s")
	}()
	l.kubectl("-n", "csi-medic", "rollout", "status", "daemonset/csi-medic", "--timeout=90s")
	l.awaitOutput("<1>", "-n", "csi-medic", "get", "resourcequota", "csi-medic", "-o", "jsonpath=<{.status.used.pods}>")

	// Only the cluster's DNS settings name a server: the node has none.
	assert.Contains(l, l.must(l.node("sh", "-c", `for p in /proc/[0-9]*; do
		if grep -qsx NODE_NAME=lab -z $p/environ; then cat $p/root/etc/resolv.conf; fi; done`)), "nameserver 10.96.0.1")
}

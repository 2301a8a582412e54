//go:build cluster

package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-medic/csi-medic/watcher/event"
)

func secretsAreGrantedByName(l lab) {
	l.install("heal={plain,full,proxied}", "secrets={default/stage}")
	l.ctl("plain", "kill", "locked")
	// A grant restarts no monitor, so its log may hold an earlier step's failures too.
	awaitEvent(l, "locked", func(e event.RemountFailed) bool { return strings.Contains(e.Error, `secrets "publish" is forbidden`) })

	l.install("heal={plain,full,proxied}", "secrets={default/stage,default/publish}")
	l.awaitWritable("locked")
	for _, request := range [][]string{{"get", "secret/other"}, {"list", "secrets"}, {"get", "secret/stage", "-n", "kube-system"}} {
		allowed, _ := l.node(append([]string{"kubectl", "auth", "can-i", "--as=system:serviceaccount:kube-system:csi-medic"}, request...)...)
		assert.Equal(l, "no", allowed, request)
	}
}

// write is a request to the API server. It is sent as a dry run, which passes admission and changes nothing.
type write struct{ method, path, body string }

func podStatus(pod, patch string) write {
	return write{http.MethodPatch, "namespaces/default/pods/" + pod + "/status", patch}
}

func labStatus(patch string) write {
	return write{http.MethodPatch, "nodes/lab/status", patch}
}

func setCondition(name string) string {
	return fmt.Sprintf(`{"status":{"conditions":[{"type":%q,"status":"False","reason":"Test"}]}}`, name)
}

func eviction(pod, labels string) write {
	return write{http.MethodPost, "namespaces/default/pods/" + pod + "/eviction",
		fmt.Sprintf(`{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":%q,"labels":{%s}}}`, pod, labels)}
}

func eventFrom(node, kind, name string) write {
	return write{http.MethodPost, "namespaces/default/events", fmt.Sprintf(
		`{"metadata":{"name":"test"},"involvedObject":{"namespace":"default","kind":%q,"name":%q},`+
			`"source":{"component":"csi-medic","host":%[3]q},"reportingComponent":"csi-medic","reportingInstance":%[3]q}`, kind, name, node)}
}

// apiSocket reaches the API server from outside the cluster's network, with no credentials of its own.
type apiSocket struct {
	lab
	client http.Client
}

func (l lab) openAPISocket() apiSocket {
	socket := filepath.Join(l.dir, "api.sock")
	l.kubectl("config", "set-credentials", "nobody", "--token=none")
	l.background("kubectl", "--user=nobody", "proxy", "--unix-socket="+socket)
	dial := func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }
	l.await("the proxy to listen", func() bool {
		conn, err := dial(l.ctx, "", "")
		return err == nil && conn.Close() == nil
	})
	return apiSocket{l, http.Client{Transport: &http.Transport{DialContext: dial}}}
}

// refusal returns why the write is forbidden, or "" if it is accepted.
func (s apiSocket) refusal(token string, w write) string {
	request, err := http.NewRequestWithContext(s.ctx, w.method, "http://localhost/api/v1/"+w.path+"?dryRun=All", strings.NewReader(w.body))
	require.NoError(s, err)
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("Content-Type", "application/json")
	if w.method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	}
	response, err := s.client.Do(request)
	require.NoError(s, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(s, err)
	if response.StatusCode < http.StatusMultipleChoices {
		return ""
	}
	// Any other status is a fault in the request, or in one of the policy's expressions.
	require.Equal(s, http.StatusForbidden, response.StatusCode, "%v: %s", w, body)
	var status metav1.Status
	require.NoError(s, json.Unmarshal(body, &status))
	return status.Message
}

// token returns one of the monitor's service account. Bound to a pod, it is what kubelet gives that pod.
func (l lab) token(pod string) string {
	args := []string{"-n", "kube-system", "create", "token", "csi-medic"}
	if pod != "" {
		args = append(args, "--bound-object-kind=Pod", "--bound-object-name="+pod)
	}
	return l.kubectl(args...)
}

func writesAreConfinedToTheTokensNode(l lab) {
	values := []string{"eviction.enabled=true", "nodeCondition.enabled=true"}
	l.installRepairing(values...)
	l.kubectl("apply", "-f", "testdata/other-node.yaml")
	defer l.kubectl("delete", "-f", "testdata/other-node.yaml", "--force")
	api := l.openAPISocket()
	own, other, unbound := l.token(strings.TrimPrefix(l.monitorPod(), "pod/")), l.token("other-monitor"), l.token("")

	const (
		label         = `"app.kubernetes.io/managed-by":"csi-medic"`
		nodeCondition = "csi-medic/StorageUnavailable"
		onlyOurs      = "nothing but its own conditions"
	)
	cases := []struct {
		token string
		write
		refusal string
	}{
		{own, podStatus("spare", setCondition(condition)), ""},
		{own, labStatus(setCondition(nodeCondition)), ""},
		{own, eviction("spare", label), ""},
		{own, eventFrom("lab", "Pod", "spare"), ""},
		{own, eventFrom("lab", "PersistentVolumeClaim", "spare"), ""},
		{own, eventFrom("lab", "Node", "lab"), ""},
		{other, podStatus("elsewhere", setCondition(condition)), ""},
		{other, eviction("elsewhere", label), ""},

		{other, podStatus("spare", setCondition(condition)), "of node other may change only the pods of that node"},
		{other, labStatus(setCondition(nodeCondition)), "of node other may change no other node"},
		{other, eviction("spare", label), "of node other may evict only the pods of that node"},
		{other, eviction("spare", ""), "only with the label"},
		{other, eventFrom("lab", "Pod", "spare"), "only in its own name"},
		{other, eventFrom("other", "Node", "lab"), "on its own node"},
		{own, podStatus("elsewhere", setCondition(condition)), "only the pods of that node"},
		{own, podStatus("unscheduled", setCondition(condition)), "only the pods of that node"},
		{own, eviction("elsewhere", label), "only the pods of that node"},
		{own, eviction("unscheduled", label), "only the pods of that node"},
		{unbound, podStatus("unscheduled", setCondition(condition)), "bound to a node"},
		{unbound, eviction("unscheduled", label), "csi-medic"},

		{own, podStatus("spare", setCondition("Ready")), onlyOurs},
		{own, podStatus("spare", setCondition("example.com/Gate")), onlyOurs},
		{own, podStatus("spare", `{"status":{"conditions":[{"type":"Ready","$patch":"delete"}]}}`), onlyOurs},
		{own, podStatus("spare", `{"status":{"message":"new"}}`), onlyOurs},
		{own, podStatus("spare", `{"status":{"startTime":null}}`), onlyOurs},
		{own, podStatus("spare", `{"metadata":{"labels":{"app":"new"}}}`), onlyOurs},
		{own, labStatus(setCondition("Ready")), onlyOurs},
		{own, labStatus(`{"status":{"capacity":{"pods":"1"}}}`), onlyOurs},
		{own, labStatus(`{"metadata":{"labels":{"topology.kubernetes.io/zone":null}}}`), onlyOurs},
		{own, eventFrom("lab", "Deployment", "web"), "only on pods"},
	}
	l.await("the policies to be in force", func() bool {
		return api.refusal(other, eviction("spare", "")) != "" && strings.Contains(api.refusal(other, eviction("spare", label)), "only the pods")
	})
	for _, c := range cases {
		if refusal := api.refusal(c.token, c.write); c.refusal == "" {
			assert.Empty(l, refusal, c.write)
		} else {
			assert.Contains(l, refusal, c.refusal, c.write)
		}
	}
	// The monitor tells a pod that has been replaced from a refusal by this field.
	_, err := l.node("kubectl", "patch", "pod", "spare", "--subresource=status", "-p", `{"metadata":{"uid":"earlier"}}`)
	assert.ErrorContains(l, err, "metadata.uid: Invalid value")

	// Someone else's eviction, as by "kubectl drain", is left alone.
	l.must(l.command(eviction("spare", "").body, "./kube-lab", "exec", l.dir,
		"kubectl", "create", "--raw", "/api/v1/namespaces/default/pods/spare/eviction?dryRun=All", "-f", "-"))

	// Before 1.32 a cluster may bind no token to a node, and its monitors must still work.
	l.must(l.node("sh", "-ec", "helm template csi-medic "+chart+" -n kube-system --kube-version=1.31.0 -s templates/admissionpolicy.yaml |"+
		"kubectl apply --server-side --force-conflicts --field-manager=helm -f -"))
	l.await("a token with no node to pass", func() bool { return api.refusal(unbound, podStatus("spare", setCondition(condition))) == "" })
	assert.Contains(l, api.refusal(other, podStatus("spare", setCondition(condition))), "only the pods of that node")
	l.kubectl("delete", "validatingadmissionpolicies", "-l", monitorLabel)

	// It is the policies that refuse, and nothing else.
	l.installRepairing(append(values, "admissionPolicy.enabled=false")...)
	for _, c := range cases {
		l.await(fmt.Sprint(c.write, " to pass with no policy"), func() bool { return api.refusal(c.token, c.write) == "" })
	}
}

// The lab's network enforces no NetworkPolicy, and its API server asks for no quota.
func optionalObjectsAreAccepted(l lab) {
	assert.Regexp(l, `(?s)networkpolicy.*resourcequota`, l.must(l.node("sh", "-ec", "helm template optional "+chart+
		" --set networkPolicy.enabled=true,priorityQuota.enabled=true"+
		" --set 'networkPolicy.from[0].ipBlock.cidr=10.96.0.1/32,networkPolicy.egress[0].ports[0].port=443' |"+
		"kubectl apply --dry-run=server --validate=strict -f -")))
}

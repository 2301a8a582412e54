{{- if include "csi-medic.confined" . -}}
{{- $name := include "csi-medic.name" . -}}
# RBAC cannot tell one node's monitor from another's. The token that kubelet gives a pod names the pod's node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "csi-medic.clusterMetadata" (list . $name) | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status, nodes/status]}
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [events, pods/eviction]}
  matchConditions:
  {{- include "csi-medic.isMonitor" . | nindent 2 }}
  variables:
  {{- include "csi-medic.tokenNode" . | nindent 2 }}
  - name: resource
    expression: request.resource.resource + '/' + request.?subResource.orValue('')
  - name: isStatus
    expression: variables.resource in ['pods/status', 'nodes/status']
  # The conditions that are not the monitor's, before and after.
  - name: others
    expression: >-
      [dyn(oldObject), dyn(object)].map(o, o.status.?conditions.orValue([]).filter(c,
        variables.resource == 'pods/status' ? c.type != 'csi-medic/VolumesHealthy' : !c.type.startsWith('csi-medic/')))
  validations:
  - expression: variables.node != ''
    message: csi-medic may write only with a token that is bound to a node, as its pods' tokens are
    reason: Forbidden
  - expression: variables.resource != 'pods/status' || dyn(oldObject).spec.?nodeName.orValue('') == variables.node
    messageExpression: "'the csi-medic of node ' + variables.node + ' may change only the pods of that node'"
    reason: Forbidden
  - expression: variables.resource != 'nodes/status' || request.name == variables.node
    messageExpression: "'the csi-medic of node ' + variables.node + ' may change no other node'"
    reason: Forbidden
  # A write to the status can change labels, annotations and finalizers too. Fields are not
  # listed by name, so that one which Kubernetes adds later is covered.
  - expression: >-
      !variables.isStatus || [[dyn(oldObject), dyn(object)], [dyn(object), dyn(oldObject)]].all(pair,
        pair[0].metadata.all(k, k == 'managedFields' || (k in pair[1].metadata && pair[0].metadata[k] == pair[1].metadata[k])) &&
        pair[0].status.all(k, k == 'conditions' || (k in pair[1].status && pair[0].status[k] == pair[1].status[k])))
      && variables.others[0].size() == variables.others[1].size() && variables.others[0].all(c, c in variables.others[1])
    message: csi-medic may change nothing but its own conditions
    reason: Forbidden
  - expression: >-
      variables.resource != 'events/' || (
        dyn(object).source == {'component': 'csi-medic', 'host': variables.node} &&
        dyn(object).reportingComponent == 'csi-medic' && dyn(object).reportingInstance == variables.node)
    messageExpression: "'the csi-medic of node ' + variables.node + ' may post Events only in its own name'"
    reason: Forbidden
  - expression: >-
      variables.resource != 'events/' || dyn(object).involvedObject.?kind.orValue('') in ['Pod', 'PersistentVolumeClaim'] ||
        (dyn(object).involvedObject.?kind.orValue('') == 'Node' && dyn(object).involvedObject.?name.orValue('') == variables.node)
    message: csi-medic may post Events only on pods, on claims and on its own node
    reason: Forbidden
  - expression: variables.resource != 'pods/eviction' || object.metadata.?labels['app.kubernetes.io/managed-by'].orValue('') == 'csi-medic'
    message: csi-medic may evict only with the label app.kubernetes.io/managed-by=csi-medic; is its image older than its chart?
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "csi-medic.clusterMetadata" (list . $name) | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
---
# An Eviction does not say where its pod runs, so this policy takes the namespace's pods as parameters.
# The label, which the policy above requires, keeps that work away from everyone else's evictions.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "csi-medic.clusterMetadata" (list . (print $name "-eviction")) | nindent 2 }}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    objectSelector:
      matchLabels: {app.kubernetes.io/managed-by: csi-medic}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
  matchConditions:
  {{- include "csi-medic.isMonitor" . | nindent 2 }}
  - name: is-the-pod
    expression: params.metadata.name == request.name
  variables:
  {{- include "csi-medic.tokenNode" . | nindent 2 }}
  validations:
  - expression: params.spec.?nodeName.orValue('') == variables.node
    messageExpression: "'the csi-medic of node ' + variables.node + ' may evict only the pods of that node'"
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "csi-medic.clusterMetadata" (list . (print $name "-eviction")) | nindent 2 }}
spec:
  policyName: {{ $name }}-eviction
  paramRef: {selector: {}, parameterNotFoundAction: Deny}
  validationActions: [Deny]
{{- end }}

{{- define "csi-medic.isMonitor" -}}
- name: is-the-monitor
  expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "csi-medic.name" . }}'
{{- /* Until 1.32 a feature gate can leave the node out of every token. */}}
{{- if semverCompare "<1.32.0-0" .Capabilities.KubeVersion.Version }}
- name: tokens-name-nodes
  expression: request.userInfo.?extra['authentication.kubernetes.io/node-name'].hasValue()
{{- end }}
{{- end }}

{{- define "csi-medic.tokenNode" -}}
- name: node
  expression: request.userInfo.?extra['authentication.kubernetes.io/node-name'].orValue([''])[0]
{{- end }}

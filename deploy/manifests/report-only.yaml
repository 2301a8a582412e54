# Generated from deploy/helm/csi-medic by "make manifests". See docs/daemonset.md.
---
# Source: csi-medic/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: csi-medic
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: csi-medic
    app.kubernetes.io/instance: "csi-medic"
---
# Source: csi-medic/templates/configmap.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: csi-medic
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: csi-medic
    app.kubernetes.io/instance: "csi-medic"
data:
  config.yaml: |
    drivers: {}
    failover: []
    namespaces: []
    paused: false
---
# Source: csi-medic/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: csi-medic
  labels:
    app.kubernetes.io/name: csi-medic
    app.kubernetes.io/instance: "csi-medic"
rules:
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [nodes, persistentvolumes], verbs: [get]}
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
---
# Source: csi-medic/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: csi-medic
  labels:
    app.kubernetes.io/name: csi-medic
    app.kubernetes.io/instance: "csi-medic"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: csi-medic}
subjects:
- kind: ServiceAccount
  name: csi-medic
  namespace: "kube-system"
---
# Source: csi-medic/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: csi-medic
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: csi-medic
    app.kubernetes.io/instance: "csi-medic"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: csi-medic
      app.kubernetes.io/instance: "csi-medic"
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: csi-medic
        app.kubernetes.io/name: csi-medic
    spec:
      serviceAccountName: csi-medic
      hostPID: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      nodeSelector:
        kubernetes.io/os: linux
      containers:
      - name: csi-medic
        image: "csi-medic:dev"
        imagePullPolicy: IfNotPresent
        args:
        - run
        - --kubelet-dir=/var/lib/kubelet
        - --config=/etc/csi-medic/config.yaml
        - --http-endpoint=:9810
        - --logging-format=json
        - --v=0
        - --poll-interval=10s
        - --probe-timeout=5s
        - --hang-grace=2m
        - --stall-after=5m
        - --kube-events=true
        - --pod-condition=true
        env:
        - name: NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        ports:
        - {name: http, containerPort: 9810}
        # No route here depends on a volume.
        startupProbe:
          httpGet: {path: /readyz, port: http}
          periodSeconds: 1
          failureThreshold: 120
        readinessProbe:
          httpGet: {path: /readyz, port: http}
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /healthz, port: http}
          timeoutSeconds: 5
          failureThreshold: 6
        resources:
          limits:
            memory: 256Mi
          requests:
            cpu: 10m
            memory: 64Mi
        securityContext:
          runAsUser: 0
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
            add: [DAC_READ_SEARCH, SYS_PTRACE, SYS_ADMIN]
          appArmorProfile: {type: Unconfined}
        volumeMounts:
        - name: kubelet
          mountPath: /var/lib/kubelet
          mountPropagation: HostToContainer
          readOnly: true
        - {name: state, mountPath: /run/csi-medic}
        - {name: config, mountPath: /etc/csi-medic, readOnly: true}
      volumes:
      - name: kubelet
        hostPath: {path: "/var/lib/kubelet", type: Directory}
      - name: state
        hostPath: {path: "/run/csi-medic", type: DirectoryOrCreate}
      - name: config
        configMap: {name: csi-medic}
---
# Source: csi-medic/templates/admissionpolicy.yaml
# RBAC cannot tell one node's monitor from another's. The token that kubelet gives a pod names the pod's node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-medic
  labels:
    app.kubernetes.io/name: csi-medic
    app.kubernetes.io/instance: "csi-medic"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status, nodes/status]}
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [events, pods/eviction]}
  matchConditions:
  - name: is-the-monitor
    expression: request.userInfo.username == 'system:serviceaccount:kube-system:csi-medic'
  variables:
  - name: node
    expression: request.userInfo.?extra['authentication.kubernetes.io/node-name'].orValue([''])[0]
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
# Source: csi-medic/templates/admissionpolicy.yaml
# An Eviction does not say where its pod runs, so this policy takes the namespace's pods as parameters.
# The label, which the policy above requires, keeps that work away from everyone else's evictions.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-medic-eviction
  labels:
    app.kubernetes.io/name: csi-medic
    app.kubernetes.io/instance: "csi-medic"
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    objectSelector:
      matchLabels: {app.kubernetes.io/managed-by: csi-medic}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
  matchConditions:
  - name: is-the-monitor
    expression: request.userInfo.username == 'system:serviceaccount:kube-system:csi-medic'
  - name: is-the-pod
    expression: params.metadata.name == request.name
  variables:
  - name: node
    expression: request.userInfo.?extra['authentication.kubernetes.io/node-name'].orValue([''])[0]
  validations:
  - expression: params.spec.?nodeName.orValue('') == variables.node
    messageExpression: "'the csi-medic of node ' + variables.node + ' may evict only the pods of that node'"
    reason: Forbidden
---
# Source: csi-medic/templates/admissionpolicy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-medic
  labels:
    app.kubernetes.io/name: csi-medic
    app.kubernetes.io/instance: "csi-medic"
spec:
  policyName: csi-medic
  validationActions: [Deny]
---
# Source: csi-medic/templates/admissionpolicy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-medic-eviction
  labels:
    app.kubernetes.io/name: csi-medic
    app.kubernetes.io/instance: "csi-medic"
spec:
  policyName: csi-medic-eviction
  paramRef: {selector: {}, parameterNotFoundAction: Deny}
  validationActions: [Deny]

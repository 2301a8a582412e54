# A second node, which has no kubelet: its pods never run, but tokens can be bound to them.
apiVersion: v1
kind: Node
metadata: {name: other}
---
apiVersion: v1
kind: Pod
metadata: {name: other-monitor, namespace: kube-system}
spec: {nodeName: other, serviceAccountName: csi-medic, containers: [{name: app, image: "testbed:dev"}]}
---
apiVersion: v1
kind: Pod
metadata: {name: elsewhere}
spec: {nodeName: other, containers: [{name: app, image: "testbed:dev"}]}
---
apiVersion: v1
kind: Pod
metadata: {name: unscheduled}
spec: {schedulerName: none, containers: [{name: app, image: "testbed:dev"}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: node-status}
rules: [{apiGroups: [""], resources: [nodes/status], verbs: [patch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: node-status}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: node-status}
subjects: [{kind: ServiceAccount, name: csi-medic, namespace: kube-system}]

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

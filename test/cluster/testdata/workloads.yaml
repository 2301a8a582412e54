# One volume, mounted in every way that a container can.
apiVersion: v1
kind: Pod
metadata: {name: shapes}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: app
    image: testbed:dev
    volumeMounts:
    - {name: data, mountPath: /data}
    - {name: data, mountPath: /readonly, readOnly: true}
    - {name: data, mountPath: /sub, subPath: dir}
    - {name: scratch, mountPath: /data/nested}
  volumes:
  - {name: data, persistentVolumeClaim: {claimName: shapes}}
  - {name: scratch, emptyDir: {}}
---
# Every kind of volume, with every field that kubelet puts in a request.
apiVersion: v1
kind: Secret
metadata: {name: stage}
stringData: {key: stage-value-1}
---
apiVersion: v1
kind: Secret
metadata: {name: publish}
stringData: {user: publish-value-1, password: publish-value-2}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-generic}
spec:
  storageClassName: generic
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOncePod]
  csi: {driver: full, volumeHandle: generic}
---
apiVersion: v1
kind: Pod
metadata: {name: fields}
spec:
  terminationGracePeriodSeconds: 1
  securityContext: {fsGroup: 2000}
  containers:
  - name: app
    image: testbed:dev
    volumeMounts:
    - {name: persistent, mountPath: /persistent}
    - {name: generic, mountPath: /generic}
    - {name: inline, mountPath: /inline}
    - {name: simple, mountPath: /simple}
  volumes:
  - {name: persistent, persistentVolumeClaim: {claimName: fields, readOnly: true}}
  - {name: simple, persistentVolumeClaim: {claimName: simple}}
  - name: generic
    ephemeral:
      volumeClaimTemplate:
        spec: {storageClassName: generic, accessModes: [ReadWriteOncePod], resources: {requests: {storage: 1Gi}}}
  - name: inline
    csi: {driver: full, readOnly: true, fsType: fuse, volumeAttributes: {shade: blue}, nodePublishSecretRef: {name: publish}}
---
# A controller's pod, under a budget that allows no disruption.
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: budgeted}
spec:
  selector: {matchLabels: {app: budgeted}}
  template:
    metadata: {labels: {app: budgeted}}
    spec:
      terminationGracePeriodSeconds: 1
      containers: [{name: app, image: "testbed:dev", volumeMounts: [{name: data, mountPath: /data}]}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: budgeted}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: budgeted}
spec: {minAvailable: 1, selector: {matchLabels: {app: budgeted}}}

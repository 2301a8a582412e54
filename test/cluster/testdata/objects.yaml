{{define "driver"}}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: {{.Name}}}
spec: {attachRequired: {{.Full}}, podInfoOnMount: {{.Full}}, volumeLifecycleModes: [Persistent, Ephemeral], fsGroupPolicy: None}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: {{.Name}}}
spec:
  selector: {matchLabels: {driver: {{.Name}}}}
  template:
    metadata: {labels: {driver: {{.Name}}}}
    spec:
      hostPID: {{.Sidecar}}
      terminationGracePeriodSeconds: 5
      containers:
      - name: driver
        image: testbed:dev
        command:
        - /testbed
        - driver
        - -name={{.Name}}
        - -dir=/var/lib/testbed/{{.Name}}
        - -registration=/var/lib/kubelet/plugins_registry/{{.Name}}-reg.sock
        - -advertise=/var/lib/kubelet/plugins/{{.Name}}/csi.sock
        - -endpoint=/var/lib/kubelet/plugins/{{.Name}}/{{if .Sidecar}}driver{{else}}csi{{end}}.sock
        - -attach={{.Full}}
        - -mount-group={{.Full}}
        - -multi-writer={{.Full}}
        securityContext: {privileged: true}
        volumeMounts:
        - {name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}
        - {name: data, mountPath: /var/lib/testbed/{{.Name}}}
      {{- if .Sidecar}}
      initContainers:
      - name: csi-medic
        image: csi-medic:dev
        restartPolicy: Always
        args:
        - run
        - --csi-address=/var/lib/kubelet/plugins/{{.Name}}/driver.sock
        - --csi-listen=/var/lib/kubelet/plugins/{{.Name}}/csi.sock
        - --heal={{.Name}}
        - --http-endpoint=:9811
        - --logging-format=json
        startupProbe: {httpGet: {path: /readyz, port: 9811}, periodSeconds: 1, failureThreshold: 60}
        securityContext: {privileged: true, readOnlyRootFilesystem: true}
        volumeMounts:
        - {name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}
        - {name: state, mountPath: /run/csi-medic}
      {{- end}}
      volumes:
      - {name: kubelet, hostPath: {path: /var/lib/kubelet}}
      - {name: state, hostPath: {path: /run/csi-medic, type: DirectoryOrCreate}}
      - {name: data, hostPath: {path: /var/lib/testbed/{{.Name}}, type: DirectoryOrCreate}}
{{end}}

{{define "claim"}}
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-{{.Name}}}
spec:
  capacity: {storage: 1Gi}
  accessModes: [{{or .Mode "ReadWriteMany"}}]
  mountOptions: [{{.Options}}]
  csi: {driver: {{.Driver}}, volumeHandle: {{.Name}}, {{.Source}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: {{.Name}}}
spec: {volumeName: pv-{{.Name}}, storageClassName: "", accessModes: [{{or .Mode "ReadWriteMany"}}], resources: {requests: {storage: 1Gi}}}
{{end}}

{{define "pod"}}
apiVersion: v1
kind: Pod
metadata: {name: {{.Name}}}
spec:
  terminationGracePeriodSeconds: 1
  readinessGates: [{{if .Gated}}{conditionType: csi-medic/VolumesHealthy}{{end}}]
  containers: [{name: app, image: "testbed:dev", volumeMounts: [{name: data, mountPath: /data}]}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: {{.Name}}}}]
{{end}}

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
        - --mount-wait=10s
        - --reopen-grace=30s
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

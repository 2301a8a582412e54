# The proxy as a sidecar of the NFS driver. NOT RUN against that driver: compare the
# names of its containers and volumes with your release's. Needs Kubernetes 1.29 or later.
#
#   kubectl -n kube-system patch daemonset csi-nfs-node --patch-file THIS-FILE
#
# The driver moves to driver.sock. The proxy takes over csi.sock, which the registrar,
# the liveness probe and kubelet go on using. It needs no RBAC.
spec:
  template:
    spec:
      hostPID: true # to reach the containers that hold a dead mount
      containers:
      - name: nfs
        env:
        - {name: CSI_ENDPOINT, value: "unix:///csi/driver.sock"}
      # Started first, so that it listens before the driver is registered.
      initContainers:
      - name: csi-medic
        image: csi-medic:dev
        restartPolicy: Always
        args:
        - run
        - --csi-address=/csi/driver.sock
        - --csi-listen=/csi/csi.sock
        - --heal=nfs.csi.k8s.io
        - --http-endpoint=:9812
        - --logging-format=json
        env:
        - name: NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        startupProbe:
          httpGet: {path: /readyz, port: 9812}
          periodSeconds: 1
          failureThreshold: 60
        resources:
          requests: {cpu: 10m, memory: 64Mi}
        securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
        volumeMounts:
        - {name: socket-dir, mountPath: /csi}
        - {name: pods-mount-dir, mountPath: /var/lib/kubelet/pods, mountPropagation: Bidirectional}
        - {name: csi-medic-state, mountPath: /run/csi-medic}
      volumes:
      - name: csi-medic-state
        hostPath: {path: /run/csi-medic, type: DirectoryOrCreate}

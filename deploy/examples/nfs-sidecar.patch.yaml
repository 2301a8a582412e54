# The proxy as a sidecar of the NFS driver. NOT RUN against that driver: compare the
# names of its containers and volumes with your release's. Needs Kubernetes 1.29 or later.
#
#   kubectl -n kube-system patch daemonset csi-nfs-node --patch-file THIS-FILE
#
# The driver moves to driver.sock, and the proxy takes over csi.sock, which kubelet goes on using.
# The registrar and the liveness probe follow the driver: the registrar exits unless it is answered
# within 1 s, and a restart of the proxy must not get the driver killed. The proxy needs no RBAC.
# A patch replaces a container's args as a whole, so add any others that yours have.
spec:
  template:
    spec:
      hostPID: true # to reach the containers that hold a dead mount
      containers:
      - name: nfs
        env:
        - {name: CSI_ENDPOINT, value: "unix:///csi/driver.sock"}
      - name: node-driver-registrar
        args:
        - --csi-address=/csi/driver.sock
        - --kubelet-registration-path=$(DRIVER_REG_SOCK_PATH)
      - name: liveness-probe
        args:
        - --csi-address=/csi/driver.sock
        - --probe-timeout=3s
        - --http-endpoint=localhost:29653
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

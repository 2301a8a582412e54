# The proxy as a sidecar of the EFS driver. NOT RUN against that driver: compare the
# names of its containers and volumes with your release's. Needs Kubernetes 1.29 or later.
#
#   kubectl -n kube-system patch daemonset efs-csi-node --patch-file THIS-FILE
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
      - name: efs-plugin
        env:
        - {name: CSI_ENDPOINT, value: "unix:///csi/driver.sock"}
      - name: csi-driver-registrar
        args:
        - --csi-address=/csi/driver.sock
        - --kubelet-registration-path=$(DRIVER_REG_SOCK_PATH)
      - name: liveness-probe
        args:
        - --csi-address=/csi/driver.sock
        - --health-port=9809
      # Started first, so that it listens before the driver is registered.
      initContainers:
      - name: csi-medic
        image: csi-medic:dev
        restartPolicy: Always
        args:
        - run
        - --csi-address=/csi/driver.sock
        - --csi-listen=/csi/csi.sock
        - --heal=efs.csi.aws.com
        - --http-endpoint=:9811
        - --logging-format=json
        env:
        - name: NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        startupProbe:
          httpGet: {path: /readyz, port: 9811}
          periodSeconds: 1
          failureThreshold: 60
        resources:
          requests: {cpu: 10m, memory: 64Mi}
        securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
        volumeMounts:
        - {name: plugin-dir, mountPath: /csi}
        - {name: kubelet-dir, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}
        - {name: csi-medic-state, mountPath: /run/csi-medic}
      volumes:
      - name: csi-medic-state
        hostPath: {path: /run/csi-medic, type: DirectoryOrCreate}

# nginx's pages are on a volume that is held. Its log is on one that is not, so it must open that again.
apiVersion: v1
kind: ConfigMap
metadata: {name: nginx}
data:
  nginx.conf: |
    daemon off;
    user root root;
    pid /run/pid;
    events {}
    http {
      client_body_temp_path /run/temp;
      proxy_temp_path /run/temp;
      fastcgi_temp_path /run/temp;
      uwsgi_temp_path /run/temp;
      scgi_temp_path /run/temp;
      access_log /logs/access.log;
      server { root /pages; }
    }
---
apiVersion: v1
kind: Pod
metadata:
  name: nginx
  annotations: {csi-medic/after-repair: "signal:USR1"}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: nginx
    image: nginx:dev
    volumeMounts:
    - {name: pages, mountPath: /pages}
    - {name: logs, mountPath: /logs}
    - {name: config, mountPath: /config}
    - {name: run, mountPath: /run}
  volumes:
  - {name: pages, persistentVolumeClaim: {claimName: pages}}
  - {name: logs, persistentVolumeClaim: {claimName: logs}}
  - {name: config, configMap: {name: nginx}}
  - {name: run, emptyDir: {}}
---
# Process 1 is the sandbox's here. Only "keeper" has a file open.
apiVersion: v1
kind: Pod
metadata:
  name: keeper
  annotations: {csi-medic/after-repair: restart}
spec:
  terminationGracePeriodSeconds: 1
  shareProcessNamespace: true
  containers:
  - {name: idle, image: "testbed:dev", volumeMounts: [{name: logs, mountPath: /logs}]}
  - name: keeper
    image: testbed:dev
    command: [/busybox, sh, -c, "exec 3>>/logs/kept; echo started >&3; exec /busybox sleep inf"]
    volumeMounts: [{name: logs, mountPath: /logs}]
  volumes: [{name: logs, persistentVolumeClaim: {claimName: logs}}]

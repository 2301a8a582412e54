image:
  repository: csi-medic
  tag: dev
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Kubelet's --root-dir, spelt as kubelet spells it.
kubeletDir: /var/lib/kubelet
# On the host, so that it outlives the pod and monitors see each other's locks.
stateDir: /run/csi-medic

# The drivers whose volumes may be repaired, or "*". With none, the monitor only reports.
heal: []
# Grant what a repair needs although heal is empty, so that "csi-medic heal" can be tried by hand.
manualHeal: false
# The Secrets that a repair may get, each as NAMESPACE/NAME.
secrets: []
# The namespaces in which a repair may get every Secret.
secretNamespaces: []
# Confines each monitor's writes to its own node, from Kubernetes 1.30.
admissionPolicy:
  enabled: true
networkPolicy:
  enabled: false
  # The NetworkPolicy peers that may reach httpPort. With none, only the pod's own node can.
  from: []
  # NetworkPolicy egress rules. With none, egress is not limited.
  egress: []

# The configuration file. A change reaches the monitors without a restart.
config:
  paused: false
  namespaces: []
  # By driver: repair, probeFile, neverUnpublish, remountFenced and hold.
  drivers: {}
  failover: []

events:
  enabled: true
podCondition:
  enabled: true
# The condition csi-medic/StorageUnavailable, for a driver or a server that fails as a whole.
nodeCondition:
  enabled: false
  # How long the failure must last.
  after: 1m
eviction:
  enabled: false
  # The least time between two evictions on a node.
  interval: 5m

# Secrets Store providers.
providers:
  enabled: false
  dirs:
  - /var/run/secrets-store-csi-providers
  - /etc/kubernetes/secrets-store-csi-providers
  # Answer at each path that a provider has left, which cures a stuck driver with no restart. It implies enabled.
  serveOldSockets: false
  # Providers that moved before this was installed, and left no dead socket to show it.
  moved: []
  # If given, a stable socket for each provider is served here.
  relayDir: ""

pollInterval: 10s
probeTimeout: 5s
hangGrace: 2m
stallAfter: 5m
# If empty, the monitor's defaults, 10s and 30s. An older image does not start with these flags.
mountWait: ""
reopenGrace: ""
logging:
  format: json
  verbosity: 0
extraArgs: []
# Directories of drivers whose sockets lie outside kubeletDir.
extraSocketDirs: []

# Serves /metrics, /status, /healthz and /readyz.
httpPort: 9810
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap with the Grafana dashboard. The label is the one that Grafana's sidecar looks for.
dashboard:
  enabled: false
  # If empty, the release's.
  namespace: ""
  labels:
    grafana_dashboard: "1"

resources:
  requests: {cpu: 10m, memory: 64Mi}
  limits: {memory: 256Mi}
seLinuxOptions: {}
# Lets a failover address be tried from the node's network, where the mount is made.
hostNetwork: false
# If empty: ClusterFirstWithHostNet with hostNetwork, and ClusterFirst without.
dnsPolicy: ""
priorityClassName: system-node-critical
# A ResourceQuota that admits the priority class: true, false, or auto for GKE outside kube-system.
priorityQuota:
  enabled: auto
# For OpenShift.
securityContextConstraints:
  enabled: false
tolerations:
- operator: Exists
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
podLabels: {}
podAnnotations: {}
maxUnavailable: 10%

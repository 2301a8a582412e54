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
# The namespaces in which a repair may get a volume's Secret.
secretNamespaces: []

# The configuration file. A change reaches the monitors without a restart.
config:
  paused: false
  namespaces: []
  drivers: {}
  failover: []

events:
  enabled: true
podCondition:
  enabled: true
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
  # If given, a stable socket for each provider is served here.
  relayDir: ""

pollInterval: 10s
probeTimeout: 5s
hangGrace: 2m
stallAfter: 5m
logging:
  format: json
  verbosity: 0
extraArgs: []
# Directories of drivers whose sockets lie outside kubeletDir.
extraSocketDirs: []

# Serves /metrics, /healthz and /readyz.
httpPort: 9810
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

resources:
  requests: {cpu: 10m, memory: 64Mi}
  limits: {memory: 256Mi}
seLinuxOptions: {}
# Lets a failover address be tried from the node's network, where the mount is made.
hostNetwork: false
priorityClassName: system-node-critical
tolerations:
- operator: Exists
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
podLabels: {}
podAnnotations: {}
maxUnavailable: 10%

# The relay for the Secrets Store CSI driver's providers. NOT RUN against that driver.
# To cure that driver without a restart, set providers.serveOldSockets instead.
#
# 1. helm install csi-medic deploy/helm/csi-medic -n kube-system -f THIS-FILE
# 2. In the driver's own chart, put the relay's directory first, and let its pods restart:
#
#      linux:
#        additionalProvidersDirs:
#        - /var/lib/csi-medic/providers
#        - /etc/kubernetes/secrets-store-csi-providers
#
# Undo these in the opposite order. See docs/relay.md.
providers:
  enabled: true
  relayDir: /var/lib/csi-medic/providers

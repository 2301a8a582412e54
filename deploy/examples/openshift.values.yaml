# The DaemonSet on OpenShift. NOT RUN there. See docs/platforms.md.
securityContextConstraints:
  enabled: true
seLinuxOptions:
  type: spc_t # the default type, container_t, may not read kubelet's directory or other containers' processes

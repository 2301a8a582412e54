# The DaemonSet, moving one EFS file system to another zone's mount target. NOT RUN against EFS.
heal: [efs.csi.aws.com]
hostNetwork: true # so that the address is tried from where the mount is made
config:
  failover:
  - driver: efs.csi.aws.com
    volumes: "*fs-0123*"
    alternatives:
    - address: 10.0.2.5:2049
      volumeContext: {mounttargetip: 10.0.2.5, mounttargetipmap: null}

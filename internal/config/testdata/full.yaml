paused: true # the emergency stop
namespaces: [team-a]
drivers:
  csi.juicefs.com: {repair: containers}
failover:
- driver: efs.csi.aws.com
  volumes: "*fs-0123*"
  allowPendingWrites: false
  alternatives:
  - address: 10.0.2.5:2049
    volumeContext: {mounttargetip: 10.0.2.5, mounttargetipmap: null}
    mountOptions: [vers=4.1]

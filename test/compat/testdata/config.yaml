paused: true
namespaces: [team-a]
drivers:
  csi.juicefs.com: {repair: containers}
  s3.example: {repair: remount}
failover:
- driver: efs.csi.aws.com
  volumes: "*fs-0123*"
  allowPendingWrites: true
  alternatives:
  - address: 192.0.2.5:2049
    volumeContext: {mounttargetip: 192.0.2.5, mounttargetipmap: null}
    mountOptions: [vers=4.1]

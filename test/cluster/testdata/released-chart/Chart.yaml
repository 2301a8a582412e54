apiVersion: v2
name: csi-medic
description: Watches every CSI volume on a node, and mends those of the drivers that you name
type: application
version: 0.1.0
appVersion: dev
keywords: [csi, storage, fuse, nfs]

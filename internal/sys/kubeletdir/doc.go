// Package kubeletdir knows where kubelet keeps CSI volumes, and what it writes beside them:
//
//	pods/UID/volumes/kubernetes.io~csi/NAME/mount             a target path
//	pods/UID/volume-subpaths/NAME/CONTAINER/INDEX             kubelet's bind for a subPath
//	plugins/kubernetes.io/csi/DRIVER/SHA256/globalmount       a staging path
//
// Raw block volumes lie elsewhere, and are left out. Nothing here looks into a volume.
package kubeletdir

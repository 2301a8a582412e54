// Package afterrepair follows the pod annotation csi-medic/after-repair: it signals or
// restarts a container that still has files on a mount that has been replaced.
//
// It reads the state of volumes and pods, and acts once for each container and repair. Finding
// such containers is left to package registry, and starting them again to kubelet.
package afterrepair

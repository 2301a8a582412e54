// Command embedded is a CSI driver that repairs its own mounts with package
// deploy/embedded. All that a driver needs for that is in serve.go.
//
// The program also plays kubelet: it publishes a volume, takes the mount away,
// and waits for the repair. It mounts, so give it namespaces of its own:
//
//	unshare --user --map-root-user --mount bin/embedded
package main

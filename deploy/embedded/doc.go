// Package embedded runs csi-medic inside a CSI driver's own process.
//
// A driver calls New, gives Intercept to its gRPC server, and calls Run. The
// monitor then records kubelet's requests, probes the driver's volumes, sends
// the requests again when a mount dies, replaces the dead mounts in running
// containers, and tells kubelet each volume's condition.
//
// Probes run in a child process, so that a hung mount cannot keep the driver
// from ending. The child is the driver's own program, started with the single
// argument "probe-child". Importing this package makes it handle that before main runs.
//
// The package imports neither client-go nor Prometheus. Kubernetes Events,
// metrics and "csi-medic status" need the binary: see package subprocess.
package embedded

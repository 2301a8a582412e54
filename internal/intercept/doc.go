// Package intercept is what csi-medic does with kubelet's calls to a driver's
// node service, be it in the proxy or inside the driver.
//
// It records the requests that mount a volume, keeps kubelet's calls and
// repairs apart, and adds the volume's condition to the answers about health.
// No answer waits for a volume: the condition is the one that package registry
// has stored. Receiving the calls is left to csiproxy and deploy/embedded.
//
// Drivers compile this package with their own release of the CSI spec, so it
// names no message, field or capability that some release lacks.
package intercept

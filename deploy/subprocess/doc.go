// Package subprocess runs csi-medic as a child of a CSI driver.
//
// Start returns once the monitor is at work. From then on the monitor is started
// again whenever it ends, until the context does. It never outlives its parent,
// however that dies. Which flags it gets is left to the caller; see docs/running.md.
package subprocess

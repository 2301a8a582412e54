// Package podfault finds the pods that cannot use a volume although its mounts work.
//
// Replacing a mount does not move the files that are open on it, an overlay that is built on
// it, or a sandbox's view of it, and does not bring back the owner that kubelet had set.
// Reporting what is found is left to package outage.
package podfault

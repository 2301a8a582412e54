// Package csiproxy is the CSI endpoint in front of an unmodified driver.
//
// It passes every call through. On the way it records the requests that mount a
// volume, keeps kubelet's calls and repairs apart, and adds the volume's
// condition to the answers about health. No answer waits for a volume: the
// condition is the one that package registry has stored.
package csiproxy

// Package doctor finds out what a node allows the monitor to do, and whether each driver's volumes could be
// repaired. It gives each lack its consequence, its fix and its Helm values. It changes nothing and probes no volume.
// Printing is left to package terminal.
package doctor

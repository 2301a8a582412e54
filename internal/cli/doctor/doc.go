// Package doctor finds out what a node allows the monitor to do, and gives each
// lack its consequence and its fix. It changes nothing and probes no volume.
// Printing is left to package terminal.
package doctor

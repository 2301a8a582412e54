// Package plugin is the flags and commands of the kubectl plugin, of which csi-medic
// itself has "status --cluster". What they do is left to package cluster.
package plugin

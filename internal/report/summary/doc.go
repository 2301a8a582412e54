// Package summary is what a monitor's HTTP port says of its node, for "status --cluster".
//
// The port has no authentication, so a summary holds names and words of the catalogue, and never a path
// or an error. The package builds for any system, since the kubectl plugin reads it.
package summary

// Package probing chooses which of a volume's mounts to probe, and lets one answer stand for many.
//
// Making a probe is left to package watcher, and saying what an answer means to package classify.
package probing

// Package survey takes one look at a node's volumes, for the commands that need
// no running monitor. It keeps no state and repairs nothing.
package survey

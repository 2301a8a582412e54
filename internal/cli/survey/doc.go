// Package survey checks a node's volumes once, for the commands that need
// no running monitor. It writes nothing and repairs nothing.
package survey

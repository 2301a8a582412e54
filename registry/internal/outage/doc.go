// Package outage turns a volume's successive conditions into log events.
//
// Each event that opens something is followed by exactly one that closes it, for as long as the monitor runs.
package outage

// Package display prints lines, tables and JSON for the commands.
//
// Handles, names and drivers' errors are chosen by others, so all that is
// printed has its control characters escaped.
package display

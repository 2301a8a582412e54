// Package terminal is what the commands other than "run" do and print. Flags are
// left to the caller, and the talk with monitors to package control.
//
// Handles, names and drivers' errors are chosen by others, so all that is
// printed has its control characters escaped.
package terminal

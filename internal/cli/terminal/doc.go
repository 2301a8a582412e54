// Package terminal is what the commands other than "run" do and print on a node. Flags are left
// to the caller, the talk with monitors to package control, and escaping to package display.
package terminal

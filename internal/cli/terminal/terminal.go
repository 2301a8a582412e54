package terminal

import "github.com/csi-medic/csi-medic/internal/cli/display"

// Terminal is where a command on a node writes.
type Terminal display.Screen

func (t Terminal) printf(format string, args ...any) { display.Screen(t).Printf(format, args...) }

func (t Terminal) warnf(format string, args ...any) { display.Screen(t).Warnf(format, args...) }

func (t Terminal) table(heading string, rows [][]string) { display.Screen(t).Table(heading, rows) }

// Output is a value of --output.
type Output = display.Output

// JSON is the output for programs.
const JSON = display.JSON

// Harmless returns an error that is fit to print, or nil.
func Harmless(err error) error { return display.Harmless(err) }

func printJSON[T any](t Terminal, value T) error { return display.PrintJSON(display.Screen(t), value) }

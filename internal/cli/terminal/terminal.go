package terminal

import "github.com/csi-medic/csi-medic/internal/cli/display"

// Terminal is where a command on a node writes.
type Terminal display.Screen

func (t Terminal) printf(format string, args ...any) { display.Screen(t).Printf(format, args...) }

func (t Terminal) warnf(format string, args ...any) { display.Screen(t).Warnf(format, args...) }

func (t Terminal) table(heading string, rows [][]string) { display.Screen(t).Table(heading, rows) }

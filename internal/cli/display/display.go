package display

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/csi-medic/csi-medic/internal/printable"
)

// Screen is where a command writes.
type Screen struct {
	Out, Err io.Writer
}

// ExitStatus ends the program with a status, for a command that has said all there is to say.
type ExitStatus int

func (e ExitStatus) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// Harmless returns an error that is fit to print, or nil.
func Harmless(err error) error {
	if _, silent := errors.AsType[ExitStatus](err); silent || err == nil {
		return err
	}
	return errors.New(printable.Escape(err.Error()))
}

// Printf prints one line.
func (s Screen) Printf(format string, args ...any) {
	_, _ = fmt.Fprintln(s.Out, printable.Escape(fmt.Sprintf(format, args...)))
}

// Warnf prints one line on standard error.
func (s Screen) Warnf(format string, args ...any) {
	Screen{Out: s.Err}.Printf("csi-medic: "+format, args...)
}

// Table prints a blank line and the rows under a heading, unless there are none.
func (s Screen) Table(heading string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	w := tabwriter.NewWriter(s.Out, 0, 0, 3, ' ', 0)
	_, _ = io.WriteString(w, "\n"+heading+"\n")
	for _, row := range rows {
		for i, cell := range row {
			if row[i] = printable.Escape(cell); cell == "" {
				row[i] = "-"
			}
		}
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush()
}

// PrintJSON prints one value.
func PrintJSON[T any](s Screen, value T) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return fmt.Errorf("encoding the output: %w", err)
	}
	_, err = s.Out.Write(append(printable.EscapeJSON(text), '\n'))
	return err
}

// Brief writes a duration in one unit.
func Brief(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", max(d, 0)/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%dh", d/time.Hour)
	default:
		return fmt.Sprintf("%dd", d/day)
	}
}

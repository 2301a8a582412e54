package terminal

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/csi-medic/csi-medic/internal/printable"
	"github.com/csi-medic/csi-medic/internal/report"
)

// Terminal is where a command writes.
type Terminal struct {
	Out, Err io.Writer
}

// Output is a value of --output.
type Output string

// The outputs.
const (
	Table Output = "table"
	JSON  Output = "json"
)

// String implements pflag.Value.
func (o *Output) String() string { return string(*o) }

// Type implements pflag.Value.
func (*Output) Type() string { return "format" }

// Set implements pflag.Value.
func (o *Output) Set(value string) error {
	if *o = Output(value); *o != Table && *o != JSON {
		return fmt.Errorf("it is neither %q nor %q", Table, JSON)
	}
	return nil
}

// Harmless returns an error that is fit to print, or nil.
func Harmless(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(printable.Escape(err.Error()))
}

// printf prints one line.
func (t Terminal) printf(format string, args ...any) {
	_, _ = fmt.Fprintln(t.Out, printable.Escape(fmt.Sprintf(format, args...)))
}

func (t Terminal) warnf(format string, args ...any) {
	Terminal{Out: t.Err}.printf("csi-medic: "+format, args...)
}

// table prints a blank line and the rows under a heading, unless there are none.
func (t Terminal) table(heading string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	w := tabwriter.NewWriter(t.Out, 0, 0, 3, ' ', 0)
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

func printJSON[T any](t Terminal, value T) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return fmt.Errorf("encoding the output: %w", err)
	}
	_, err = t.Out.Write(append(report.EscapeJSON(text), '\n'))
	return err
}

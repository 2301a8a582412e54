package display

import (
	"fmt"
	"slices"

	"github.com/spf13/pflag"
)

// Output is a value of --output.
type Output string

// The outputs. Every command that has the flag takes the first two.
const (
	Table  Output = "table"
	JSON   Output = "json"
	Wide   Output = "wide"
	Values Output = "values"
)

// OutputVar defines --output, which takes Table, JSON and these others.
func OutputVar(flags *pflag.FlagSet, output *Output, others ...Output) {
	*output = Table
	choice := outputChoice{output, append([]Output{Table, JSON}, others...)}
	flags.VarP(choice, "output", "o", fmt.Sprintf("one of %q", choice.allowed))
}

type outputChoice struct {
	chosen  *Output
	allowed []Output
}

func (c outputChoice) String() string { return string(*c.chosen) }
func (outputChoice) Type() string     { return "format" }

func (c outputChoice) Set(value string) error {
	if !slices.Contains(c.allowed, Output(value)) {
		return fmt.Errorf("it is none of %q", c.allowed)
	}
	*c.chosen = Output(value)
	return nil
}

package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

type observeFlags struct{}

func (*observeFlags) bind(*pflag.FlagSet) {}

func (*daemon) observe() error { return nil }

func terminalCommands() []*cobra.Command { return nil }

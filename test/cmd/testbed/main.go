package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/csi-medic/csi-medic/test/app"
	"github.com/csi-medic/csi-medic/test/container"
	"github.com/csi-medic/csi-medic/test/control"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
)

// A subcommand defines its flags and returns what to run once they are parsed.
var subcommands = map[string]func(*flag.FlagSet) func() error{
	"driver": driverCommand, "ctl": ctlCommand, "fuse": fuseCommand, "app": appCommand, "container": containerCommand,
}

// /proc shows the main thread's namespaces as the process's, so that thread is the one that joins a container.
func init() {
	if len(os.Args) > 1 && os.Args[1] == "container" {
		runtime.LockOSThread()
	}
}

func main() {
	if len(os.Args) < 2 || subcommands[os.Args[1]] == nil {
		fmt.Fprintln(os.Stderr, "usage: testbed driver|ctl|fuse|app|container [-help]")
		os.Exit(2)
	}
	flags := flag.NewFlagSet("testbed "+os.Args[1], flag.ExitOnError)
	run := subcommands[os.Args[1]](flags)
	_ = flags.Parse(os.Args[2:]) // It exits on an error.
	if err := run(); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", flags.Name(), err)
		os.Exit(1)
	}
}

func driverCommand(flags *flag.FlagSet) func() error {
	var config driver.Config
	config.Bind(flags)
	return func() error {
		ctx, stop := untilSignal()
		defer stop()
		return driver.Serve(ctx, config)
	}
}

func ctlCommand(flags *flag.FlagSet) func() error {
	dir := flags.String("dir", "", "the driver's -dir")
	return func() error { return driver.Ctl(driver.Config{Dir: *dir}, flags.Args(), os.Stdout) }
}

func fuseCommand(flags *flag.FlagSet) func() error {
	var config filesystem.Config
	config.Bind(flags)
	return func() error { return filesystem.Serve(config) }
}

func appCommand(flags *flag.FlagSet) func() error {
	announce := flags.Bool("announce", false, `print "ready" first`)
	stay := flags.Bool("stay", false, "after the end of input, run until SIGTERM")
	return func() error {
		if *announce {
			control.Ready()
		}
		if err := app.Serve(os.Stdin, os.Stdout); err != nil || !*stay {
			return err
		}
		ctx, stop := untilSignal()
		defer stop()
		<-ctx.Done()
		return nil
	}
}

func containerCommand(flags *flag.FlagSet) func() error {
	var spec container.Spec
	flags.Func("spec", "a container.Spec in JSON", func(text string) error { return json.Unmarshal([]byte(text), &spec) })
	return func() error { return container.Run(spec) }
}

func untilSignal() (context.Context, context.CancelFunc) {
	return signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
}

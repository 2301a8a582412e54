package driver

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/csi-medic/csi-medic/test/filesystem"
)

const ctlUsage = `usage: testbed ctl -dir DIR VERB
  inject FAULT         add a driver.Fault, such as '{"Kind":"fail","Times":2}'
  clear                remove all faults
  release              let held calls go on
  calls [METHOD]       print the log, as []driver.Call
  registrations        print driver.Registrations
  backing VOLUME       make a volume's backing directory and print its path
  stack VOLUME         stack fresh mounts on a volume's mounts
  daemons VOLUME       print a volume's daemons, as []filesystem.Daemon
  kill VOLUME          kill them
  fuse VOLUME FAULTS   set their filesystem.Faults, such as '{"Hang":true}' or '{}'
  stats VOLUME         print their filesystem.Stats, one a line`

// Ctl runs one verb of "testbed ctl" against the driver with c.Dir. It prints JSON.
func Ctl(c Config, args []string, out io.Writer) error {
	ctl, encoder := c.Control(), json.NewEncoder(out)
	show := func(value any, err error) error {
		if err != nil {
			return err
		}
		return encoder.Encode(value)
	}
	is := func(verb string, operands int) bool { return len(args) == 1+operands && args[0] == verb }
	switch {
	case is("inject", 1):
		return withJSON(args[1], ctl.Inject)
	case is("clear", 0):
		return ctl.Clear()
	case is("release", 0):
		return ctl.Release()
	case is("calls", 0):
		return show(ctl.Calls())
	case is("calls", 1):
		return show(ctl.Calls(Method(args[1])))
	case is("registrations", 0):
		return show(ctl.Registrations())
	case is("backing", 1):
		return show(c.Backing(args[1]), os.MkdirAll(c.Backing(args[1]), 0o777))
	case is("stack", 1):
		return ctl.StackFresh(args[1])
	case is("daemons", 1):
		return show(ctl.Daemons(args[1]))
	case is("kill", 1):
		return ctl.EachDaemon(args[1], filesystem.Daemon.Kill)
	case is("fuse", 2):
		return withJSON(args[2], func(faults filesystem.Faults) error {
			return ctl.EachDaemon(args[1], func(d filesystem.Daemon) error { return d.Set(faults) })
		})
	case is("stats", 1):
		return ctl.EachDaemon(args[1], func(d filesystem.Daemon) error { return show(d.Stats()) })
	default:
		return errors.New(ctlUsage)
	}
}

func withJSON[V Fault | filesystem.Faults](text string, use func(V) error) error {
	var value V
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&value); err != nil {
		return fmt.Errorf("parsing %s: %w", text, err)
	}
	return use(value)
}

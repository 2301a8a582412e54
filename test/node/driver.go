package node

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/csi-medic/csi-medic/test/control"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/sandbox"
)

// Driver is a CSI driver on the node. Killing it kills its FUSE daemons too.
type Driver struct {
	*process
	driver.Config
	// ProxySocket is where UseProxy has the monitor listen.
	ProxySocket string

	node        *Node
	proxied     atomic.Bool
	callTimeout atomic.Int64
}

// StartDriver starts a driver. It chooses Dir and Endpoint, unless they are given.
func (n *Node) StartDriver(config driver.Config) *Driver {
	n.t.Helper()
	config.Name = cmp.Or(config.Name, driver.DefaultName)
	config.Mode = cmp.Or(config.Mode, driver.Staging)
	config.Dir = cmp.Or(config.Dir, filepath.Join(n.Dir, n.unique("d")))
	config.Endpoint = cmp.Or(config.Endpoint, filepath.Join(config.Dir, "csi.sock"))
	switch config.Mode {
	case driver.Staging, driver.Direct:
		sandbox.NeedFUSE(n.t)
	case driver.NFS, driver.Block:
		sandbox.NeedRoot(n.t)
	}
	d := &Driver{Config: config, ProxySocket: filepath.Join(config.Dir, "proxy.sock"), node: n}
	d.Restart()
	return d
}

// RegistrationSocket returns a path for driver.Config.Registration in kubelet's plugins_registry.
func (n *Node) RegistrationSocket() string {
	return filepath.Join(n.KubeletDir, "plugins_registry", n.unique("r")+"-reg.sock")
}

// Restart kills the driver if it runs, and starts it again. Only the volumes' data survives.
func (d *Driver) Restart() {
	d.node.t.Helper()
	if d.process != nil {
		d.Kill()
	}
	cmd := exec.Command(d.node.testbed, d.Args()...)
	cmd.Stderr = os.Stderr
	must(d.node.t, control.Start(cmd))
	d.process = d.node.adopt(cmd, func() {})
}

// Kill sends SIGKILL, and waits until the driver and its FUSE daemons have ended.
func (d *Driver) Kill() {
	d.node.t.Helper()
	daemons, _ := d.Control().Daemons("") // A driver that has ended has none.
	d.process.Kill()
	for _, daemon := range daemons {
		daemon.Await()
	}
}

// UseProxy sends kubelet's calls to ProxySocket from now on, and returns the
// flags that make a monitor listen there.
func (d *Driver) UseProxy() []string {
	d.proxied.Store(true)
	return []string{"--csi-address=" + d.Endpoint, "--csi-listen=" + d.ProxySocket}
}

// BypassProxy sends kubelet's calls straight to the driver again.
func (d *Driver) BypassProxy() { d.proxied.Store(false) }

// SetCallTimeout has kubelet give its later calls up after this long. Zero stands for WaitLimit.
func (d *Driver) SetCallTimeout(limit time.Duration) { d.callTimeout.Store(int64(limit)) }

// Dial returns a connection to the socket that kubelet uses now, which lasts as long as the test.
func (d *Driver) Dial() *grpc.ClientConn {
	d.node.t.Helper()
	conn, err := d.dial()
	must(d.node.t, err)
	d.node.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (d *Driver) dial() (*grpc.ClientConn, error) {
	socket := d.Endpoint
	if d.proxied.Load() {
		socket = d.ProxySocket
	}
	return grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
}

// call makes one call on a connection of its own, as kubelet does.
func call[Request, Reply any](d *Driver, method func(csi.NodeClient, context.Context, Request, ...grpc.CallOption) (Reply, error), req Request) error {
	conn, err := d.dial()
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(time.Duration(d.callTimeout.Load()), WaitLimit))
	defer cancel()
	if _, err := method(csi.NewNodeClient(conn), ctx, req); err != nil {
		return fmt.Errorf("sending a %T to %s: %w", req, conn.Target(), err)
	}
	return nil
}

// Inject adds faults.
func (d *Driver) Inject(faults ...driver.Fault) {
	d.node.t.Helper()
	for _, fault := range faults {
		must(d.node.t, d.Control().Inject(fault))
	}
}

// Clear removes all faults. Calls that are held stay so.
func (d *Driver) Clear() {
	d.node.t.Helper()
	must(d.node.t, d.Control().Clear())
}

// Release lets the calls that are held go on. Faults stay in force.
func (d *Driver) Release() {
	d.node.t.Helper()
	must(d.node.t, d.Control().Release())
}

// Calls returns the calls of the given methods, or of all, since the driver last started.
func (d *Driver) Calls(methods ...driver.Method) []driver.Call {
	d.node.t.Helper()
	calls, err := d.Control().Calls(methods...)
	must(d.node.t, err)
	return calls
}

// AwaitHeld waits until a fault holds a call, and returns that call.
func (d *Driver) AwaitHeld() driver.Call {
	d.node.t.Helper()
	var held []driver.Call
	Eventually(d.node.t, "the driver to hold a call", func() bool {
		held = slices.DeleteFunc(d.Calls(), func(c driver.Call) bool { return c.State != driver.Held })
		return len(held) > 0
	})
	return held[0]
}

// AwaitIdle waits until the driver has finished every call.
func (d *Driver) AwaitIdle() {
	d.node.t.Helper()
	Eventually(d.node.t, "the driver to finish its calls", func() bool {
		return !slices.ContainsFunc(d.Calls(), func(c driver.Call) bool { return c.State != driver.Done })
	})
}

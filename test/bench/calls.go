package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"sigs.k8s.io/secrets-store-csi-driver/provider/v1alpha1"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/provider"
)

func dial(t node.T, path string) *grpc.ClientConn {
	conn, err := grpc.NewClient("unix://"+path, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	return conn
}

func timed(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began)
}

// inTurn times two calls in alternating runs, so that both meet the same noise.
func inTurn(through, direct func()) (ours, floor samples) {
	for range 50 {
		for range 100 {
			ours = append(ours, timed(through))
		}
		for range 100 {
			floor = append(floor, timed(direct))
		}
	}
	return ours, floor
}

func measureProxy(t node.T) {
	n := node.New(t)
	d := n.StartDriver(driver.Config{})
	direct := csi.NewNodeClient(d.Dial())
	n.StartMonitor(d.UseProxy()...)
	call := func(client csi.NodeClient) func() {
		return func() {
			_, err := client.NodeGetInfo(context.Background(), &csi.NodeGetInfoRequest{})
			must(t, err)
		}
	}
	ours, floor := inTurn(call(csi.NewNodeClient(d.Dial())), call(direct))
	compare("a call through the proxy", ours, "the direct call", floor, 2.5)
}

// providerProcess is a provider in a process of its own, as on a node. It moves
// to each path that it is sent, and answers once it listens there.
type providerProcess struct {
	paths   io.Writer
	replies *bufio.Scanner
}

const providerArgument = "provider"

func serveProvider() {
	stop := func() {}
	for paths := bufio.NewScanner(os.Stdin); paths.Scan(); fmt.Println(time.Now().UnixNano()) {
		if stop(); paths.Text() != "" {
			p, err := provider.Start(paths.Text())
			if err != nil {
				return
			}
			stop = p.Stop
		}
	}
}

func startProvider(t node.T) providerProcess {
	cmd := exec.Command("/proc/self/exe", providerArgument)
	paths, errIn := cmd.StdinPipe()
	replies, errOut := cmd.StdoutPipe()
	must(t, errors.Join(errIn, errOut, cmd.Start()))
	t.Cleanup(func() { _ = paths.Close(); _ = cmd.Wait() })
	return providerProcess{paths, bufio.NewScanner(replies)}
}

// moveTo returns when the provider began to listen. With no path it only stops.
func (p providerProcess) moveTo(t node.T, path string) time.Time {
	_, err := fmt.Fprintln(p.paths, path)
	p.replies.Scan()
	nanos, errReply := strconv.ParseInt(p.replies.Text(), 10, 64)
	must(t, errors.Join(err, errReply))
	return time.Unix(0, nanos)
}

func measureRelay(t node.T) {
	n := node.New(t)
	p := startProvider(t)
	paths := []string{n.ProviderDir + "/vault.sock", n.Dir + "/second/vault.sock"}
	call := func(conn *grpc.ClientConn) func() {
		return func() {
			_, err := v1alpha1.NewCSIDriverProviderClient(conn).Version(context.Background(), &v1alpha1.VersionRequest{})
			must(t, err)
		}
	}
	// moves times the first answer after each return, to a call that has been waiting for it.
	moves := func(count int, flags ...string) (ours, floor samples) {
		p.moveTo(t, paths[0])
		m := n.StartMonitor(append(flags, "--provider-dir="+filepath.Dir(paths[1]), "--relay-dir="+n.Dir+"/relay")...)
		defer m.Stop()
		relay, direct := dial(t, n.Dir+"/relay/vault.sock"), dial(t, paths[0])
		defer func() { _, _ = relay.Close(), direct.Close() }()
		if flags == nil {
			ours, floor := inTurn(call(relay), call(direct))
			compare("a call through the relay", ours, "the direct call", floor, 2.5)
		}
		tick := time.Now() // the monitor polls from its start
		for i := range count {
			p.moveTo(t, "")
			time.Sleep(5 * time.Millisecond)
			answered := make(chan time.Time)
			go func() { call(relay)(); answered <- time.Now() }()
			time.Sleep(20 * time.Millisecond)
			if flags != nil {
				awaitPhase(tick, i)
			}
			listening := p.moveTo(t, paths[(i+1)%2])
			ours = append(ours, (<-answered).Sub(listening))

			time.Sleep(5 * time.Millisecond)
			listening = p.moveTo(t, n.Dir+"/unwatched.sock")
			fresh := dial(t, n.Dir+"/unwatched.sock")
			call(fresh)()
			floor = append(floor, time.Since(listening))
			must(t, fresh.Close())
		}
		return ours, floor
	}
	ours, floor := moves(200)
	compare("provider listens again -> first answer", ours, "a fresh dial and call", floor, 3)
	polled, _ := moves(pollSamples, pollOnly...)
	row("  with --poll-only at 5 s", "%v", polled)
}

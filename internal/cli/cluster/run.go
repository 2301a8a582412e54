package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/csi-medic/csi-medic/internal/cli/display"
	"github.com/csi-medic/csi-medic/internal/kube/remote"
)

const (
	// execsAtOnce keeps a node that is down from delaying a pause on the others.
	execsAtOnce = 16
	// execTimeout bounds every command but a repair.
	execTimeout = 2 * time.Minute
)

// Run runs a subcommand on each node of a claim, a pod or a node.
func (c Commands) Run(ctx context.Context, name, subcommand string, args ...string) error {
	t, err := c.find(ctx, name)
	if err != nil {
		return err
	}
	return c.onEachNode(t, execsAtOnce, func(m remote.Monitor, s display.Screen) error {
		return c.execInTime(ctx, m, s, subcommand, args...)
	})
}

func (c Commands) execInTime(ctx context.Context, m remote.Monitor, s display.Screen, subcommand string, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, execTimeout)
	defer cancel()
	return c.Client.Exec(ctx, m, s.Out, s.Err, subcommand, args...)
}

// onEachNode goes on after a failure, and prints each node's output in one piece. The
// nodes' names go to standard error, so that standard output is the command's alone.
func (c Commands) onEachNode(t target, atOnce int, run func(remote.Monitor, display.Screen) error) error {
	var printing sync.Mutex
	var nodes errgroup.Group
	nodes.SetLimit(atOnce)
	for _, node := range t.nodes() {
		nodes.Go(func() error {
			var out, errOut transcript
			m, err := t.monitorOn(node)
			if err == nil {
				err = run(m, display.Screen{Out: &out, Err: &errOut})
			}
			printing.Lock()
			defer printing.Unlock()
			display.Screen{Out: c.Err}.Printf("On node %s:", node)
			out.replay(c.Out)
			errOut.replay(c.Err)
			if err == nil {
				return nil
			} else if !errors.Is(err, remote.ErrExit) {
				c.Warnf("node %s: %v", node, err)
			}
			return display.ExitStatus(1)
		})
	}
	return nodes.Wait()
}

// maxTranscript is several times the status of a full node.
const maxTranscript = 16 << 20

// transcript is a command's output. An exec that is given up may still be writing to it.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.text.Len()+len(p) > maxTranscript {
		return 0, fmt.Errorf("the output is over %d MiB", maxTranscript>>20)
	}
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

func (t *transcript) replay(to io.Writer) {
	for line := range strings.Lines(t.String()) {
		display.Screen{Out: to}.Printf("%s", strings.TrimSuffix(line, "\n"))
	}
}

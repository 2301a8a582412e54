package doctor

import (
	"context"
	"errors"
	"net"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
)

// dialTimeout is a repair's.
const dialTimeout = 2 * time.Second

// reach says from where an address accepts a connection.
type reach int

const (
	fromHere     reach = iota
	fromNodeOnly       // the pod's network is what is in the way
	fromNowhere
	notFromPod // and the node's network could not be tried
)

// tryAddress returns the error of a connection from this process, which is where a repair tries it.
func tryAddress(ctx context.Context, address string) (reach, error) {
	err := dial(ctx, address)
	if err == nil {
		return fromHere, nil
	}
	if !proc.SeesNode() {
		return notFromPod, err
	}
	switch fromNode, tried := dialFromNode(ctx, address); {
	case !tried:
		return notFromPod, err
	case fromNode:
		return fromNodeOnly, err
	default:
		return fromNowhere, err
	}
}

func dial(ctx context.Context, address string) error {
	// With no fallback to race against, the socket is made on the caller's thread.
	conn, err := (&net.Dialer{Timeout: dialTimeout, FallbackDelay: -1}).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}

// dialFromNode tries an address that has failed here from the network namespace of process 1.
func dialFromNode(ctx context.Context, address string) (answers, tried bool) {
	node, err := os.Open(proc.Path(1, "ns/net"))
	if err != nil {
		return false, false
	}
	defer node.Close()
	theirs, theirErr := node.Stat()
	ours, ourErr := os.Stat("/proc/self/ns/net")
	if errors.Join(theirErr, ourErr) == nil && os.SameFile(theirs, ours) {
		return false, true
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // and never unlocked, so the thread ends with the goroutine
		if tried = unix.Setns(int(node.Fd()), unix.CLONE_NEWNET) == nil; tried {
			answers = dial(ctx, address) == nil
		}
	}()
	<-done
	return answers, tried
}

package clients

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/csi-medic/csi-medic/internal/sys/awake"
	"github.com/csi-medic/csi-medic/internal/sys/socket"
)

const (
	// handshakeTimeout bounds the wait for a server's first frame. The kernel
	// accepts connections even for a stopped process, so only that is an answer.
	handshakeTimeout = 2 * time.Second
	// maxReplySize replaces gRPC's 4 MiB, which a provider's files can pass.
	maxReplySize = 64 << 20
	// windowSize is fixed, which spares the pings by which gRPC would size it.
	windowSize = 1 << 20
)

var (
	errNoHandshake = errors.New("the server accepts connections but sends nothing")
	errNoReconnect = errors.New("the server hung up, and the connection is not made again")
	errHungUp      = errors.New("the server hung up")
	errStandIn     = errors.New("a monitor stands in for the server there")
)

// connection is one connection to one socket. Unlike gRPC's own it never
// reconnects: the server may be elsewhere by then.
type connection struct {
	socket socketFile
	opened time.Time
	unix   *net.UnixConn
	fd     syscall.RawConn
	grpc   *grpc.ClientConn
	// calls counts the borrowers.
	calls sync.WaitGroup
	// evicted ends once the connection can no longer be borrowed.
	evicted context.Context
	evict   context.CancelFunc
	// checking is set while a health check is under way.
	checking atomic.Bool
}

// dial returns a connection whose server has completed the HTTP/2 handshake.
func dial(ctx context.Context, path string, opts Options) (*connection, error) {
	raw, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: path})
	if err != nil {
		return nil, err
	}
	if opts.SkipStandIns && socket.IsStandIn(raw) {
		_ = raw.Close()
		return nil, errStandIn
	}
	conn := &connection{unix: raw, opened: time.Now()}
	if err := conn.handshake(ctx, opts); err != nil {
		conn.close()
		return nil, fmt.Errorf("greeting %s: %w", path, err)
	}
	return conn, nil
}

func (c *connection) handshake(ctx context.Context, opts Options) (err error) {
	if c.fd, err = c.unix.SyscallConn(); err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	defer awake.AfterFunc(handshakeTimeout, func() { fail(errNoHandshake) }).Stop()

	var used atomic.Bool
	defaults := []grpc.DialOption{
		grpc.WithStaticStreamWindowSize(windowSize),
		grpc.WithStaticConnWindowSize(windowSize),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReplySize)),
	}
	required := []grpc.DialOption{
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if used.Swap(true) {
				return nil, errNoReconnect
			}
			conn := closeReporter{c.unix, func() { fail(errHungUp) }}
			if opts.WrapConn != nil {
				return opts.WrapConn(conn), nil
			}
			return conn, nil
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithIdleTimeout(0),
	}
	c.grpc, err = grpc.NewClient("passthrough:///localhost", slices.Concat(defaults, opts.DialOptions, required)...)
	if err != nil {
		return err
	}
	c.grpc.Connect()
	for state := c.grpc.GetState(); state != connectivity.Ready; state = c.grpc.GetState() {
		if !c.grpc.WaitForStateChange(ctx, state) {
			return context.Cause(ctx)
		}
	}
	return nil
}

// broken reports whether a new call would fail. It asks the kernel as well as
// gRPC, which learns of a server's death a moment later. A call written in
// that moment could not be told from a delivered one, and so not be sent again.
func (c *connection) broken() bool {
	hungUp := false
	err := c.fd.Control(func(fd uintptr) {
		fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}
		ready, _ := unix.Poll(fds, 0) // it is interrupted only if nothing is ready
		hungUp = ready > 0
	})
	return err != nil || hungUp || c.grpc.GetState() != connectivity.Ready
}

// explains reports whether a call failed with err because the connection broke.
func (c *connection) explains(err error) bool {
	return status.Code(err) == codes.Unavailable && c.broken()
}

// triedToReconnect reports whether gRPC's last attempt at a call failed in our dialer. A status keeps only an error's text.
func triedToReconnect(err error) bool { return strings.Contains(err.Error(), errNoReconnect.Error()) }

// cut fails the calls in flight with codes.Unavailable; close would give them codes.Canceled.
func (c *connection) cut() { _ = c.unix.Close() }

func (c *connection) close() {
	c.cut()
	if c.grpc != nil {
		_ = c.grpc.Close() // fails only if it is closed already
	}
}

// closeReporter tells when gRPC gives a connection up.
type closeReporter struct {
	*net.UnixConn
	closed func()
}

func (c closeReporter) Close() error {
	c.closed()
	return c.UnixConn.Close()
}

package clients

import (
	"context"
	"errors"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

// Conn calls one provider or driver, wherever it is at the time of the call.
// It holds no connection of its own, so it may be kept and needs no closing.
//
// While the name does not answer, the calls of a Conn from Get fail with
// codes.Unavailable. They wait if it came from Await, or with Options.WaitForReady.
// grpc.WaitForReady overrides that for one call. A call that may have been
// delivered is never sent again, unless Options.DialOptions has a retry policy.
type Conn struct {
	cache *Cache
	name  string
	wait  bool
}

var _ grpc.ClientConnInterface = (*Conn)(nil)

// Invoke implements grpc.ClientConnInterface.
func (c *Conn) Invoke(ctx context.Context, method string, args, reply any, opts ...grpc.CallOption) error {
	for repeated := false; ; {
		conn, err := c.borrow(ctx, opts)
		if err != nil {
			return err
		}
		var reached peer.Peer // gRPC fills it in only for a call that got a stream
		err = conn.grpc.Invoke(ctx, method, args, reply, failFast(opts, grpc.Peer(&reached))...)
		conn.calls.Done()
		switch {
		case !conn.explains(err):
			return err
		case reached.Addr == nil:
		case !repeated && triedToReconnect(err):
			// A retry policy has spent its attempts on the dead connection, so the next one gets one more.
			repeated = true
		default:
			return err
		}
	}
}

// NewStream implements grpc.ClientConnInterface.
func (c *Conn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	for {
		conn, err := c.borrow(ctx, opts)
		if err != nil {
			return nil, err
		}
		done := sync.OnceFunc(conn.calls.Done)
		stream, err := conn.grpc.NewStream(ctx, desc, method, failFast(opts, grpc.OnFinish(func(error) { done() }))...)
		if err == nil {
			return stream, nil
		}
		done()
		if !conn.explains(err) {
			return nil, err
		}
	}
}

// borrow is Cache.borrow with a gRPC status for an error.
func (c *Conn) borrow(ctx context.Context, opts []grpc.CallOption) (*connection, error) {
	wait := c.wait
	for _, opt := range opts {
		if opt, ok := opt.(grpc.FailFastCallOption); ok {
			wait = !opt.FailFast
		}
	}
	conn, err := c.cache.borrow(ctx, c.name, wait)
	switch {
	case err == nil:
		return conn, nil
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		return nil, status.FromContextError(err).Err()
	default:
		return nil, status.Error(codes.Unavailable, err.Error())
	}
}

// failFast adds extra to opts, and keeps gRPC from waiting for a connection that never reconnects.
func failFast(opts []grpc.CallOption, extra grpc.CallOption) []grpc.CallOption {
	return append(slices.Clip(opts), extra, grpc.WaitForReady(false))
}

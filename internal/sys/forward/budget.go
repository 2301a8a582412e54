package forward

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
)

const (
	// MaxBytes is how much of requests, and how much of replies, a Budget lets be in memory at once.
	// The two are apart so that a large request cannot keep out its own reply.
	MaxBytes = MaxMessageSize
	// smallMessage is the size up to which a message is not counted, so that a flood never refuses kubelet's usual calls.
	smallMessage = 16 << 10
)

var errOverBudget = status.Errorf(codes.ResourceExhausted,
	"csi-medic has no room for this message: with those of other calls it would pass %d MiB; try again later", MaxBytes>>20)

// Budget bounds the memory of the messages that pass through all Servers that share it. A message
// is counted from its first byte until its last has been written out. The zero value is ready for use.
type Budget struct {
	requests, replies account
}

// Meter must wrap each connection that Options.Connect leads to, along with DialOptions.
// Without it a reply is counted, and refused, only when all of it has been read.
func (b *Budget) Meter(conn net.Conn) net.Conn {
	m := newMeter(conn, &b.replies)
	m.out.skip = prefaceSize
	return m
}

// DialOptions are for a connection that has a Meter.
func DialOptions() []grpc.DialOption {
	return []grpc.DialOption{grpc.WithStaticStreamWindowSize(streamWindow), grpc.WithReadBufferSize(0)} // the meter has a buffer
}

// account counts the bytes of one direction.
type account struct{ used atomic.Int64 }

func (a *account) take(size int) bool {
	for {
		used := a.used.Load()
		if used+int64(size) > MaxBytes {
			return false
		}
		if a.used.CompareAndSwap(used, used+int64(size)) {
			return true
		}
	}
}

func (a *account) give(size int) { a.used.Add(-int64(size)) }

// hold counts a message that has been read, until release is called or until has ended.
func (a *account) hold(until context.Context, f *frame) (release func(), err error) {
	size := f.data.Len()
	switch {
	case f.refused():
		return nil, errOverBudget
	case size <= smallMessage:
		return func() {}, nil
	case !a.take(size):
		f.data.Free()
		return nil, errOverBudget
	}
	give := sync.OnceFunc(func() { a.give(size) })
	detach := context.AfterFunc(until, give)
	return func() { detach(); give() }, nil
}

// holdUntilSent is hold for a message that is about to be given to gRPC, whose SendMsg only queues it.
// gRPC frees the buffers of one that it has written or dropped, but not when its connection ends: until covers that.
func (a *account) holdUntilSent(until context.Context, f *frame) (release func(), err error) {
	release, err = a.hold(until, f)
	if err == nil && f.data.Len() > smallMessage {
		empty := make([]byte, 0, 2048) // gRPC returns no smaller buffer to its pool
		f.data = append(f.data, mem.NewBuffer(&empty, onFree(release)))
	}
	return release, err
}

// onFree is a pool that only tells when its buffer is returned.
type onFree func()

func (onFree) Get(length int) *[]byte { return new(make([]byte, length)) }
func (f onFree) Put(*[]byte)          { f() }

// refused reports whether a meter has put this message in the place of one that did not fit.
func (f *frame) refused() bool {
	return f.data.Len() == len(refusal) && bytes.Equal(f.data.Materialize(), []byte(refusal))
}

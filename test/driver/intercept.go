package driver

import (
	"context"
	"path"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// interceptor logs each call and applies the faults that match it.
type interceptor struct {
	codec rawCodec

	mu       sync.Mutex
	log      []Call
	faults   []*Fault
	released chan struct{}
}

func newInterceptor() *interceptor { return &interceptor{released: make(chan struct{})} }

func (i *interceptor) intercept(ctx context.Context, in any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (_ any, err error) {
	message := in.(proto.Message)
	req := inspect(message)
	call := Call{
		Method: Method(path.Base(info.FullMethod)), VolumeID: req.volumeID, Path: req.path,
		Request: i.codec.take(message), State: Running, Started: time.Now(),
	}
	index, active, released := i.begin(call, req)
	ctx = context.WithValue(ctx, faultsKey{}, active)
	defer func() {
		if err != nil && has(ctx, RemoveTarget) {
			_ = unix.Rmdir(req.path)
		}
		call.State, call.Took = Done, time.Since(call.Started)
		call.Code, call.Error = status.Code(err), status.Convert(err).Message()
		i.update(index, call)
	}()
	hold := func(giveUp <-chan struct{}) {
		held := call
		held.State = Held
		i.update(index, held)
		select {
		case <-released:
		case <-giveUp:
		}
		released = i.update(index, call)
	}

	switch {
	case has(ctx, LandLate):
		hold(nil)
		ctx = context.WithoutCancel(ctx)
	case has(ctx, Hang):
		hold(nil)
	case has(ctx, HoldBefore):
		hold(ctx.Done())
	}
	if err := ctx.Err(); err != nil {
		return nil, status.FromContextError(err).Err()
	}
	if fault, fails := active[Fail]; fails {
		return nil, fault.err(req)
	}
	if has(ctx, HoldAfter) {
		defer hold(ctx.Done())
	}
	return handler(ctx, in)
}

// begin logs a call and spends the faults that match it. The channel closes at the next release.
func (i *interceptor) begin(call Call, req request) (int, faults, <-chan struct{}) {
	i.mu.Lock()
	defer i.mu.Unlock()
	active := faults{}
	i.faults = slices.DeleteFunc(i.faults, func(f *Fault) (spent bool) {
		if _, taken := active[f.Kind]; taken || !f.matches(call, req) {
			return false
		}
		if f.Skip > 0 {
			f.Skip--
			return false
		}
		active[f.Kind] = *f
		f.Times--
		return f.Times == 0
	})
	i.log = append(i.log, call)
	return len(i.log) - 1, active, i.released
}

// update replaces a log entry. The channel closes at the next release.
func (i *interceptor) update(index int, call Call) <-chan struct{} {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.log[index] = call
	return i.released
}

func (i *interceptor) calls(methods []Method) []Call {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(i.log), func(call Call) bool {
		return len(methods) > 0 && !slices.Contains(methods, call.Method)
	})
}

func (i *interceptor) inject(fault Fault) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.faults = append(i.faults, &fault)
}

func (i *interceptor) clear() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.faults = nil
}

func (i *interceptor) release() {
	i.mu.Lock()
	defer i.mu.Unlock()
	close(i.released)
	i.released = make(chan struct{})
}

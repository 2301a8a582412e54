package csiproxy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/csi-medic/csi-medic/internal/sys/forward"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

type capability = csi.NodeServiceCapability_RPC_Type

// The capabilities that the proxy has whether or not the driver does. No release
// of the spec names both of the last two.
const (
	canStats     = csi.NodeServiceCapability_RPC_GET_VOLUME_STATS
	canCondition = csi.NodeServiceCapability_RPC_VOLUME_CONDITION
	canHealth    = capability(7) // GET_VOLUME_HEALTH, from spec 1.13
)

const (
	identifyTimeout = 2 * time.Second
	// absencePatience is how long the driver may be away, as at a pod's start, before that is reported.
	absencePatience = 5 * time.Second
)

// identity is what the driver says of itself.
type identity struct {
	name         string
	capabilities *csi.NodeGetCapabilitiesResponse
}

func (i identity) can(c capability) bool { return has(i.capabilities, c) }

func has(reply *csi.NodeGetCapabilitiesResponse, c capability) bool {
	return slices.ContainsFunc(reply.GetCapabilities(), func(each *csi.NodeServiceCapability) bool { return each.GetRpc().GetType() == c })
}

func newCapability(c capability) *csi.NodeServiceCapability {
	return &csi.NodeServiceCapability{Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: c}}}
}

// Serves reports whether driver is the one behind the proxy. None is until it has answered.
func (p *Proxy) Serves(driver string) bool { return driver != "" && driver == p.identity().name }

func (p *Proxy) identity() identity {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.known
}

func (p *Proxy) awaitIdentity(ctx context.Context) (identity, error) {
	select {
	case <-p.identified:
		return p.identity(), nil
	case <-ctx.Done():
		return identity{}, status.Errorf(codes.Unavailable, "the driver at %s has not answered", p.opts.Address)
	}
}

// followDriver asks the driver who it is whenever its socket changes, since an upgrade changes the answer.
func (p *Proxy) followDriver(ctx context.Context) {
	started := sync.OnceFunc(func() { close(p.started) })
	var awaySince time.Time
	reported := false
	for {
		changed := p.opts.Driver.Changed()
		var retry <-chan time.Time
		if err := p.identify(ctx); err == nil {
			if reported {
				p.opts.Events.Emit(event.WatchRestored{Source: event.SourceDriver, Path: p.opts.Address})
			}
			awaySince, reported = time.Time{}, false
		} else if retry = time.After(time.Second); awaySince.IsZero() {
			awaySince = time.Now()
		} else if !reported && ctx.Err() == nil && time.Since(awaySince) > absencePatience {
			reported = true
			p.opts.Events.Emit(event.WatchDegraded{Source: event.SourceDriver, Path: p.opts.Address, Error: err.Error()})
		}
		started()
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-retry:
		}
	}
}

func (p *Proxy) identify(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, identifyTimeout)
	defer cancel()
	conn, err := p.opts.Driver.Get(ctx, "")
	if err != nil {
		return err
	}
	info, err := csi.NewIdentityClient(conn).GetPluginInfo(ctx, &csi.GetPluginInfoRequest{})
	if err != nil {
		return fmt.Errorf("GetPluginInfo: %w", err)
	} else if info.GetName() == "" {
		return errors.New("GetPluginInfo gave no name")
	}
	capabilities, err := csi.NewNodeClient(conn).NodeGetCapabilities(ctx, &csi.NodeGetCapabilitiesRequest{})
	if err != nil {
		return fmt.Errorf("NodeGetCapabilities: %w", err)
	}

	// In this order, so that no volume is judged before its requests and its driver are known.
	was := p.identity()
	var mounted []registry.Call
	if was.name != info.GetName() {
		mounted = p.records.restore(info.GetName())
	}
	p.mu.Lock()
	p.known = identity{info.GetName(), capabilities}
	p.mu.Unlock()
	for _, call := range mounted {
		p.volumes.Expect(call.Volume, call.Kind, call.Path)
	}
	if was.name == "" {
		close(p.identified)
	}
	if p.opts.Identified != nil && was.name != info.GetName() {
		p.opts.Identified(info.GetName())
	}
	return nil
}

// capabilities adds ours to the driver's. Kubelet asks before each stats call,
// so a driver that is away or stuck is answered for from memory.
func (p *Proxy) capabilities(ctx context.Context, request []byte, next forward.Next) ([]byte, error) {
	driver, err := p.awaitIdentity(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, driverPatience)
	defer cancel()
	reply := &csi.NodeGetCapabilitiesResponse{}
	raw, err := next(ctx, request)
	if code := status.Code(err); err != nil && (ctx.Err() != nil || code == codes.Unavailable || code == codes.DeadlineExceeded) {
		reply = proto.CloneOf(driver.capabilities)
	} else if err != nil {
		return nil, err
	} else if err := decode(raw, reply); err != nil {
		return nil, err
	}
	for _, c := range []capability{canStats, canCondition, canHealth} {
		if !has(reply, c) {
			reply.Capabilities = append(reply.Capabilities, newCapability(c))
		}
	}
	return proto.Marshal(reply)
}

func decode(raw []byte, into proto.Message) error {
	if err := proto.Unmarshal(raw, into); err != nil {
		return status.Errorf(codes.Internal, "decoding %s: %v", proto.MessageName(into).Name(), err)
	}
	return nil
}

package intercept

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

	"github.com/csi-medic/csi-medic/internal/degraded"
	"github.com/csi-medic/csi-medic/internal/sys/forward"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

type capability = csi.NodeServiceCapability_RPC_Type

// The capabilities that are offered whether or not the driver has them. No release
// of the spec names both of the last two.
const (
	canStats     = csi.NodeServiceCapability_RPC_GET_VOLUME_STATS
	canCondition = capability(4) // VOLUME_CONDITION, up to spec 1.12
	canHealth    = capability(7) // GET_VOLUME_HEALTH, from spec 1.13
)

const (
	identifyTimeout = 2 * time.Second
	// absenceGrace is how long the driver may be away, as at a pod's start, before that is reported.
	absenceGrace = 5 * time.Second
)

// identity is what the driver reports of itself.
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

// Serves reports whether driver is the one behind the Node. None is until it has answered.
func (n *Node) Serves(driver string) bool { return driver != "" && driver == n.identity().name }

func (n *Node) identity() identity {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.known
}

func (n *Node) awaitIdentity(ctx context.Context) (identity, error) {
	select {
	case <-n.identified:
		return n.identity(), nil
	case <-ctx.Done():
		return identity{}, status.Errorf(codes.Unavailable, "the driver at %s has not answered", n.opts.Address)
	}
}

// followDriver asks the driver who it is whenever its socket changes, since an upgrade changes the answer.
func (n *Node) followDriver(ctx context.Context) {
	started := sync.OnceFunc(func() { close(n.started) })
	var awaySince time.Time
	state := degraded.Watch{Events: n.opts.Events, Source: event.SourceDriver, Path: n.opts.Address}
	for {
		changed := n.opts.Driver.Changed()
		var retry <-chan time.Time
		if err := n.identify(ctx); err == nil {
			state.Note(nil)
			awaySince = time.Time{}
		} else if retry = time.After(time.Second); awaySince.IsZero() {
			awaySince = time.Now()
		} else if ctx.Err() == nil && time.Since(awaySince) > absenceGrace {
			state.Note(err)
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

func (n *Node) identify(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, identifyTimeout)
	defer cancel()
	conn, err := n.opts.Driver.Get(ctx, "")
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

	// In this order, so that no volume is classified before its requests and its driver are known.
	was := n.identity()
	var mounted []registry.Call
	if was.name != info.GetName() {
		mounted = n.records.Restore(info.GetName())
	}
	n.mu.Lock()
	n.known = identity{info.GetName(), capabilities}
	n.mu.Unlock()
	for _, call := range mounted {
		n.volumes.Expect(call.Volume, call.Kind, call.Path)
	}
	if was.name == "" {
		close(n.identified)
	}
	if n.opts.Identified != nil && was.name != info.GetName() {
		n.opts.Identified(info.GetName())
	}
	return nil
}

// capabilities adds ours to the driver's. Kubelet asks before each stats call,
// so a driver that is away or stuck is answered for from memory.
func (n *Node) capabilities(ctx context.Context, request []byte, next forward.Next) ([]byte, error) {
	driver, err := n.awaitIdentity(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, answerWait)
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
		if !has(reply, c) && (c != canHealth || !n.opts.NoHealthMethod) {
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

package intercept

import (
	"context"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/csi-medic/csi-medic/internal/requests"
	"github.com/csi-medic/csi-medic/internal/sys/forward"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Options configures a Node.
type Options struct {
	// Address is the driver's socket, for messages.
	Address string
	// Driver reaches the driver without passing through the handlers. It must run for longer than the Node.
	Driver   *clients.Cache
	StateDir string
	Events   event.Sink
	// Identified is called when the driver's name is first known, and when it changes.
	Identified func(name string)
	// NoHealthMethod says that the server cannot receive HealthMethod, so that it must not be offered.
	NoHealthMethod bool
}

// Router is recover.Healer.Route.
type Router func(registry.Call, proto.Message) (changed proto.Message, succeeded func())

// Node stands before one driver's node service.
type Node struct {
	opts    Options
	records *requests.Recorder
	asking  inquiries
	answers lastAnswers
	started chan struct{}
	// These are set by Run. Handlers may use them once identified is closed.
	volumes *registry.Volumes
	route   Router

	mu    sync.Mutex
	known identity // the zero value until the driver has answered
	// identified is closed once it has.
	identified chan struct{}
}

// New returns a Node whose handlers wait until Run has learnt the driver's name.
func New(opts Options) (*Node, error) {
	records, err := requests.NewRecorder(opts.StateDir, opts.Events)
	if err != nil {
		return nil, err
	}
	return &Node{opts: opts, records: records, started: make(chan struct{}), identified: make(chan struct{})}, nil
}

// Handlers returns the handler of each method that the Node takes part in, by its full name.
func (n *Node) Handlers() map[string]forward.Handler {
	return map[string]forward.Handler{
		csi.Node_NodeStageVolume_FullMethodName:     n.stage,
		csi.Node_NodeUnstageVolume_FullMethodName:   n.unstage,
		csi.Node_NodePublishVolume_FullMethodName:   n.publish,
		csi.Node_NodeUnpublishVolume_FullMethodName: n.unpublish,
		csi.Node_NodeExpandVolume_FullMethodName:    n.expand,
		csi.Node_NodeGetCapabilities_FullMethodName: n.capabilities,
		csi.Node_NodeGetVolumeStats_FullMethodName:  n.stats,
		HealthMethod: n.health,
	}
}

// Run follows the driver until ctx ends, and tells volumes of kubelet's calls.
// After it, the handlers still pass those calls on, and ask the driver nothing themselves.
func (n *Node) Run(ctx context.Context, volumes *registry.Volumes, route Router) {
	n.volumes, n.route = volumes, route
	n.followDriver(ctx)
	n.asking.stop()
}

// Started is closed once the driver has been asked its name, with or without an answer.
func (n *Node) Started() <-chan struct{} { return n.started }

// Requests is a volume.RequestSource of the requests that have passed through.
func (n *Node) Requests(_ context.Context, v volume.Volume) (volume.Requests, error) {
	return n.records.Requests(v.ID)
}

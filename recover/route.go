package recover

import (
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/csi-medic/csi-medic/internal/sys/kubeletdir"
	"github.com/csi-medic/csi-medic/recover/internal/journal"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// Route sends a stage or publish request of kubelet's to the server that its volume has failed over to. It is
// for a driver, or a proxy in front of one, to call after Volumes.Begin. It returns a changed copy of the request,
// or nil if that is right as it is. The caller calls succeeded once the driver has answered OK.
func (h *Healer) Route(call registry.Call, request proto.Message) (changed proto.Message, succeeded func()) {
	to := h.serverFor(call)
	if to.Server != (journal.Server{}) {
		changed = proto.Clone(request)
		switch req := changed.(type) {
		case *csi.NodeStageVolumeRequest:
			req.VolumeContext = to.alternative.apply(req.GetVolumeContext(), req.GetVolumeCapability().GetMount())
		case *csi.NodePublishVolumeRequest:
			req.VolumeContext = to.alternative.apply(req.GetVolumeContext(), req.GetVolumeCapability().GetMount())
		}
	}
	return changed, func() {
		place, _ := kubeletdir.ParseTarget(call.Path)
		h.mu.Lock()
		defer h.mu.Unlock()
		if changed != nil {
			j := h.jobFor(call.Volume)
			j.arrived = append(j.arrived, journal.Placement{Site: journal.Site{Kind: call.Kind, Path: call.Path, Name: place.Name}, Server: to.Server})
		}
		if j := h.jobs[call.Volume]; j != nil {
			j.requested.Store(true)
			h.start(j)
		}
	}
}

// serverFor reads the stored journal, which a repair saves before it lets kubelet's calls go on.
func (h *Healer) serverFor(call registry.Call) candidate {
	rule := h.opts.Policy().failoverFor(call.Volume)
	if len(rule.Alternatives) == 0 {
		return candidate{}
	}
	arrived := h.arrivals(call.Volume)
	file := journal.NewFile(call.Volume, h.opts.StateDir, nil)
	if file.Load() != nil { // the volume's job reports that
		return candidate{}
	}
	for _, p := range arrived {
		file.Place(p)
	}
	// The inventory may not have caught up with a teardown, or with the start of the monitor.
	var left volume.Volume
	for _, p := range file.Moved {
		if m := p.Mount(); !m.Abandoned() {
			left.Mounts = append(left.Mounts, m)
		}
	}
	if len(left.Mounts) == 0 {
		return candidate{}
	}
	updateServers(&file.Journal, left)
	server := file.InUse
	// A request that is repeated for a mount that is there gets that mount's server.
	v, _ := h.volumes.Get(call.Volume)
	if own, mounted := serversOf(&file.Journal, v)[call.Path]; mounted {
		server = own
	}
	return rule.find(server)
}

// arrivals returns the paths that Route has sent to an alternative, and that are not in the journal yet.
func (h *Healer) arrivals(id volume.ID) []journal.Placement {
	h.mu.Lock()
	defer h.mu.Unlock()
	if j := h.jobs[id]; j != nil {
		return slices.Clone(j.arrived)
	}
	return nil
}

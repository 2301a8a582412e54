package volume

import (
	"context"
	"errors"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

// Requests are the CSI calls that mount a volume. They may hold secrets.
type Requests struct {
	// Stage is nil for a driver without staging.
	Stage *csi.NodeStageVolumeRequest
	// Publish is by target path, as Mount.Path spells it.
	Publish map[string]*csi.NodePublishVolumeRequest
	// Republished is true if kubelet calls the driver again and again for a
	// mounted volume, which lets the driver repair the host by itself.
	Republished bool
}

// RequestSource returns the requests for a volume's mounts. The caller does not change them.
type RequestSource func(ctx context.Context, volume Volume) (Requests, error)

// The errors with which a RequestSource says that trying again soon is no use.
// A healer tells them apart to skip the repair, rather than count a failed attempt.
var (
	// ErrNoRequest says that the requests are not known.
	ErrNoRequest = errors.New("no request to repeat")
	// ErrNeedsTokens says that only kubelet can make the requests, so the
	// driver must repair the host itself.
	ErrNeedsTokens = errors.New("the driver needs service account tokens")
	// ErrStateUnusable says that the requests were stored and cannot be read.
	ErrStateUnusable = errors.New("unusable state")
)

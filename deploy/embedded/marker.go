package embedded

import (
	"context"
	"crypto/rand"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

const markerKey = "csi-medic-own-call"

// marker tells the monitor's own calls from kubelet's, since both arrive at the
// same server. A repair's call must not wait for that repair to end.
type marker string

func newMarker() marker { return marker(rand.Text()) }

// add is a grpc.UnaryClientInterceptor.
func (m marker) add(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	return invoke(metadata.AppendToOutgoingContext(ctx, markerKey, string(m)), method, req, reply, conn, opts...)
}

func (m marker) isOn(call context.Context) bool {
	return slices.Contains(metadata.ValueFromIncomingContext(call, markerKey), string(m))
}

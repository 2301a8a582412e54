package embedded

import (
	"bytes"
	"context"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/csi-medic/csi-medic/internal/intercept"
	"github.com/csi-medic/csi-medic/internal/sys/forward"
)

// Intercept is a grpc.UnaryServerInterceptor for the server at Options.Endpoint.
//
// Put it before any interceptor that takes a lock or limits concurrency: a call
// of kubelet's may wait here for a repair, whose own calls come through the same server.
func (m *Monitor) Intercept(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	method, ours := m.methods[info.FullMethod]
	if !ours || m.marker.isOn(ctx) {
		return handler(ctx, req)
	}
	request, err := encode(req)
	if err != nil {
		return nil, err
	}
	// The driver gets the very message that gRPC decoded, unless it is sent to another server.
	encoded, err := method.handle(ctx, request, func(ctx context.Context, passed []byte) ([]byte, error) {
		req := req
		if message, ok := req.(proto.Message); ok && !bytes.Equal(passed, request) {
			changed := message.ProtoReflect().New().Interface()
			if err := proto.Unmarshal(passed, changed); err != nil {
				return nil, status.Errorf(codes.Internal, "decoding the request to %s: %v", info.FullMethod, err)
			}
			req = changed
		}
		reply, err := handler(ctx, req)
		if err != nil {
			return nil, err
		}
		return encode(reply)
	})
	if err != nil {
		return nil, err
	}
	reply := method.reply.New().Interface()
	if err := proto.Unmarshal(encoded, reply); err != nil {
		return nil, status.Errorf(codes.Internal, "decoding the reply to %s: %v", info.FullMethod, err)
	}
	return reply, nil
}

func encode(value any) ([]byte, error) {
	message, _ := value.(proto.Message) // an interceptor may answer with nil, which is the empty message
	encoded, err := proto.Marshal(message)
	if err != nil {
		return nil, status.Errorf(codes.Internal, "encoding a %T: %v", value, err)
	}
	return encoded, nil
}

// method is a CSI call that the monitor takes part in.
type method struct {
	handle forward.Handler
	reply  protoreflect.MessageType
}

func methodsOf(node *intercept.Node) map[string]method {
	methods := map[string]method{}
	for name, handle := range node.Handlers() {
		if reply := replyType(name); reply != nil {
			methods[name] = method{handle, reply}
		}
	}
	return methods
}

// replyType looks a method such as "/csi.v1.Node/NodeStageVolume" up in the
// release of the spec that the driver was built with. It returns nil if that has none.
func replyType(fullMethod string) protoreflect.MessageType {
	name := protoreflect.FullName(strings.ReplaceAll(strings.TrimPrefix(fullMethod, "/"), "/", "."))
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(name)
	descriptor, ok := found.(protoreflect.MethodDescriptor)
	if !ok {
		return nil
	}
	reply, _ := protoregistry.GlobalTypes.FindMessageByName(descriptor.Output().FullName())
	return reply
}

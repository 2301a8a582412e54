// Package healthwire asks NodeGetVolumeHealth, as kubelet does from Kubernetes
// 1.37. It builds the messages from descriptors, so that it shares no code with the proxy.
package healthwire

import (
	"context"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
)

// Status is a VolumeHealthErrorType.
type Status int64

// The statuses that the proxy gives.
const (
	Degraded     Status = 1
	Inaccessible Status = 2
)

// Entry is a VolumeHealthEntry.
type Entry struct {
	Status          Status
	Reason, Message string
}

const schema = `name: "health.proto" syntax: "proto3"
message_type { name: "Request"
  field { name: "volume_id" number: 1 type: TYPE_STRING }
  field { name: "volume_publish_path" number: 2 type: TYPE_STRING } }
message_type { name: "Response" field { name: "volume_health" number: 1 type_name: ".Health" } }
message_type { name: "Health"
  field { name: "volume_id" number: 1 type: TYPE_STRING }
  field { name: "health_statuses" number: 2 type_name: ".Entry" label: LABEL_REPEATED } }
message_type { name: "Entry"
  field { name: "status" number: 1 type: TYPE_INT32 }
  field { name: "reason" number: 2 type: TYPE_STRING }
  field { name: "message" number: 3 type: TYPE_STRING } }`

// Ask returns the entries for a volume at a target path.
func Ask(ctx context.Context, conn grpc.ClientConnInterface, volumeID, path string) (entries []Entry, err error) {
	var description descriptorpb.FileDescriptorProto
	if err := prototext.Unmarshal([]byte(schema), &description); err != nil {
		return nil, err
	}
	file, err := protodesc.NewFile(&description, nil)
	if err != nil {
		return nil, err
	}
	request, response := dynamicpb.NewMessage(file.Messages().Get(0)), dynamicpb.NewMessage(file.Messages().Get(1))
	request.Set(request.Descriptor().Fields().ByNumber(1), protoreflect.ValueOfString(volumeID))
	request.Set(request.Descriptor().Fields().ByNumber(2), protoreflect.ValueOfString(path))
	if err := conn.Invoke(ctx, "/csi.v1.Node/NodeGetVolumeHealth", request, response); err != nil {
		return nil, err
	}
	health := get(response, 1).Message()
	if got := get(health, 1).String(); got != volumeID {
		return nil, fmt.Errorf("asked about volume %q, and was told of %q", volumeID, got)
	}
	for i, list := 0, get(health, 2).List(); i < list.Len(); i++ {
		entry := list.Get(i).Message()
		entries = append(entries, Entry{Status(get(entry, 1).Int()), get(entry, 2).String(), get(entry, 3).String()})
	}
	return entries, nil
}

func get(m protoreflect.Message, number protoreflect.FieldNumber) protoreflect.Value {
	return m.Get(m.Descriptor().Fields().ByNumber(number))
}

package driver

import (
	"cmp"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
)

// State says how far a call has got.
type State string

// The states of a call.
const (
	Running State = "running"
	Held    State = "held" // by a fault
	Done    State = "done"
)

// Call is an entry in the driver's log.
type Call struct {
	Method   Method
	VolumeID string
	Path     string // the target or volume path, else the staging path
	Request  []byte // as it came over the wire
	State    State
	Started  time.Time

	// Once Done:
	Took  time.Duration
	Code  codes.Code
	Error string
}

// Decode parses the call's request.
func (c Call) Decode(request proto.Message) error { return proto.Unmarshal(c.Request, request) }

// request holds the fields that requests of many types have.
type request struct {
	volumeID, path   string
	context, secrets map[string]string
}

func inspect(message proto.Message) request {
	m := message.ProtoReflect()
	fields := m.Descriptor().Fields()
	text := func(name string) string {
		if field := fields.ByTextName(name); field != nil {
			return m.Get(field).String()
		}
		return ""
	}
	req := request{
		volumeID: text("volume_id"),
		path:     cmp.Or(text("target_path"), text("volume_path"), text("staging_target_path")),
	}
	if m, ok := message.(interface{ GetVolumeContext() map[string]string }); ok {
		req.context = m.GetVolumeContext()
	}
	if m, ok := message.(interface{ GetSecrets() map[string]string }); ok {
		req.secrets = m.GetSecrets()
	}
	return req
}

// rawCodec is the protobuf codec, but keeps each request's bytes until they are taken.
type rawCodec struct{ raw sync.Map }

func (*rawCodec) Name() string { return "proto" }

func (*rawCodec) Marshal(v any) ([]byte, error) { return proto.Marshal(v.(proto.Message)) }

func (c *rawCodec) Unmarshal(data []byte, v any) error {
	if err := proto.Unmarshal(data, v.(proto.Message)); err != nil {
		return err
	}
	c.raw.Store(v, data)
	return nil
}

func (c *rawCodec) take(message proto.Message) []byte {
	data, _ := c.raw.LoadAndDelete(message)
	return data.([]byte)
}

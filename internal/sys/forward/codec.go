package forward

import (
	"fmt"

	"google.golang.org/grpc/mem"
)

// frame is one message, still in the buffers that gRPC read it into.
type frame struct{ data mem.BufferSlice }

func frameOf(message []byte) *frame { return &frame{mem.BufferSlice{mem.SliceBuffer(message)}} }

// take returns a copy of the message, and gives the buffers back.
func (f *frame) take() []byte {
	message := f.data.Materialize()
	f.data.Free()
	f.data = nil
	return message
}

// codec moves buffers in and out of frames, and copies nothing.
type codec struct{}

// Name is empty, so that a call keeps the content type that it came with.
func (codec) Name() string { return "" }

func (codec) Marshal(v any) (mem.BufferSlice, error) {
	f, ok := v.(*frame)
	if !ok {
		return nil, fmt.Errorf("forwarding a message: %T is no frame", v)
	}
	data := f.data
	f.data = nil // gRPC frees them once they are written
	return data, nil
}

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	f, ok := v.(*frame)
	if !ok {
		return fmt.Errorf("forwarding a message: %T is no frame", v)
	}
	data.Ref() // gRPC frees them on return
	f.data = data
	return nil
}

package forward

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
)

// pass forwards a call as a stream in both directions, which on the wire covers every kind.
func (s *Server) pass(ctx context.Context, caller grpc.ServerStream, method string) error {
	conn, err := s.connect(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	callee, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method, callOptions(ctx)...)
	if err != nil {
		return err
	}
	// This ends with the call: returning from here ends the caller's stream, and so its RecvMsg.
	go func() {
		if err := passRequests(caller, callee); err != nil {
			cancel() // gRPC has told the caller why
		}
	}()
	return passReplies(callee, caller)
}

func passRequests(caller grpc.ServerStream, callee grpc.ClientStream) error {
	for {
		var request frame
		if err := caller.RecvMsg(&request); errors.Is(err, io.EOF) {
			return callee.CloseSend()
		} else if err != nil {
			return err
		}
		if callee.SendMsg(&request) != nil {
			return nil // the callee's stream has ended, and passReplies learns how
		}
	}
}

func passReplies(callee grpc.ClientStream, caller grpc.ServerStream) error {
	// A call that fails at once has no header, and RecvMsg has its status.
	if header, _ := callee.Header(); header != nil {
		if err := caller.SendHeader(header); err != nil {
			return err
		}
	}
	for {
		var reply frame
		if err := callee.RecvMsg(&reply); err != nil {
			caller.SetTrailer(callee.Trailer())
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
		if err := caller.SendMsg(&reply); err != nil {
			return err
		}
	}
}

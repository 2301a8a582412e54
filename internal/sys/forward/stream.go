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
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	callee, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method, callOptions(ctx)...)
	if err != nil {
		return err
	}
	// This ends with the call: returning from here ends the caller's stream, and so its RecvMsg.
	go func() {
		if err := s.passRequests(caller, callee); err != nil {
			cancel(err) // gRPC has told the caller of any error but ours
		}
	}()
	if err = s.passReplies(callee, caller); errors.Is(context.Cause(ctx), errOverBudget) {
		return errOverBudget
	}
	return err
}

func (s *Server) passRequests(caller grpc.ServerStream, callee grpc.ClientStream) error {
	for {
		var request frame
		if err := caller.RecvMsg(&request); errors.Is(err, io.EOF) {
			return callee.CloseSend()
		} else if err != nil {
			return err
		}
		if _, err := s.opts.Budget.requests.holdUntilSent(caller.Context(), &request); err != nil {
			return err
		}
		if callee.SendMsg(&request) != nil {
			return nil // the callee's stream has ended, and passReplies learns how
		}
	}
}

func (s *Server) passReplies(callee grpc.ClientStream, caller grpc.ServerStream) error {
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
		if err := s.reply(caller, &reply); err != nil {
			return err
		}
	}
}

// reply counts a message for as long as a caller that does not read keeps it in memory, which can outlast the call.
func (s *Server) reply(caller grpc.ServerStream, message *frame) error {
	release, err := s.opts.Budget.replies.holdUntilSent(connectionOf(caller.Context()), message)
	if err != nil {
		return err
	}
	if err = caller.SendMsg(message); err != nil {
		release()
	}
	return err
}

package forward

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// Handler answers a unary call in the callee's place. It gets and returns
// encoded messages, and may keep them. ctx has the caller's deadline, and the
// caller's metadata as outgoing metadata.
type Handler func(ctx context.Context, request []byte, next Next) (reply []byte, err error)

// Next sends a request to the callee, by the method that was taken over. The
// callee's headers and trailers go to the caller, unless it was answered already.
type Next func(ctx context.Context, request []byte) (reply []byte, err error)

// Invoke makes a unary call with encoded messages.
func Invoke(ctx context.Context, conn grpc.ClientConnInterface, method string, request []byte, opts ...grpc.CallOption) ([]byte, error) {
	var reply frame
	err := conn.Invoke(ctx, method, frameOf(request), &reply, append(callOptions(ctx), opts...)...)
	if reply.refused() {
		return nil, errOverBudget
	} else if err != nil {
		return nil, err
	}
	return reply.take(), nil
}

func (s *Server) takeOver(ctx context.Context, caller grpc.ServerStream, method string, handler Handler) error {
	var request frame
	if err := caller.RecvMsg(&request); errors.Is(err, io.EOF) {
		return status.Errorf(codes.Internal, "%s came without a request", method)
	} else if err != nil {
		return err
	}
	release, err := s.opts.Budget.requests.hold(ctx, &request)
	if err != nil {
		return err
	}
	defer release()
	reply, err := handler(ctx, request.take(), func(nextCtx context.Context, request []byte) ([]byte, error) {
		conn, err := s.connect(nextCtx)
		if err != nil {
			return nil, err
		}
		var header, trailer metadata.MD
		reply, err := Invoke(nextCtx, conn, method, request, grpc.Header(&header), grpc.Trailer(&trailer))
		// These fail once the caller has its answer.
		_ = grpc.SetHeader(ctx, header)
		_ = grpc.SetTrailer(ctx, trailer)
		return reply, err
	})
	if err != nil {
		return err
	}
	return s.reply(caller, frameOf(reply))
}

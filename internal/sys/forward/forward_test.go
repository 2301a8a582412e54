package forward

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const method = "/any.Service/Method"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func serve(t *testing.T, serve func(net.Listener) error, opts ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	dir, err := os.MkdirTemp("", "forward")
	require.NoError(t, err)
	listener, err := net.Listen("unix", dir+"/a.sock")
	require.NoError(t, err)
	go func() { _ = serve(listener) }()
	conn, err := grpc.NewClient("unix://"+dir+"/a.sock", append([]grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, errors.Join(conn.Close(), os.RemoveAll(dir))) })
	return conn
}

// front returns a connection to a Server whose callee answers every call with answer.
func front(t *testing.T, unary map[string]Handler, answer func(grpc.ServerStream) error) (*grpc.ClientConn, *Server) {
	t.Helper()
	callee := grpc.NewServer(grpc.ForceServerCodecV2(codec{}), grpc.MaxRecvMsgSize(2*MaxMessageSize),
		grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error { return answer(stream) }))
	t.Cleanup(callee.Stop)
	budget := &Budget{}
	conn := serve(t, callee.Serve, append(DialOptions(), grpc.WithContextDialer(func(_ context.Context, address string) (net.Conn, error) {
		conn, err := net.Dial("unix", strings.TrimPrefix(address, "unix://"))
		return budget.Meter(conn), err
	}))...)
	t.Cleanup(func() { awaitUsed(t, budget, 0, 0) })
	server := NewServer(Options{Unary: unary, Budget: budget, Connect: func(context.Context) (grpc.ClientConnInterface, error) { return conn, nil }})
	t.Cleanup(func() { server.Shutdown(0) })
	return serve(t, server.Serve), server
}

func echo(stream grpc.ServerStream) error {
	for {
		var message frame
		if err := stream.RecvMsg(&message); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := stream.SendMsg(&message); err != nil {
			return err
		}
	}
}

func open(ctx context.Context, t *testing.T, conn *grpc.ClientConn) grpc.ClientStream {
	t.Helper()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method, grpc.ForceCodecV2(codec{}))
	require.NoError(t, err)
	return stream
}

// withAndWithoutHandler runs a test for a call that is passed on, and for one that a handler passes on.
func withAndWithoutHandler(t *testing.T, test func(t *testing.T, unary map[string]Handler)) {
	t.Run("passed", func(t *testing.T) { test(t, nil) })
	t.Run("taken over", func(t *testing.T) {
		test(t, map[string]Handler{method: func(ctx context.Context, request []byte, next Next) ([]byte, error) {
			return next(ctx, request)
		}})
	})
}

func TestCallKeepsItsMetadataDeadlineHeadersAndTrailers(t *testing.T) {
	withAndWithoutHandler(t, func(t *testing.T, unary map[string]Handler) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		want, _ := ctx.Deadline()
		conn, _ := front(t, unary, func(stream grpc.ServerStream) error {
			name, _ := grpc.MethodFromServerStream(stream)
			assert.Equal(t, method, name)
			md, _ := metadata.FromIncomingContext(stream.Context())
			assert.Equal(t, []string{"1", "2"}, md["key"])
			assert.Equal(t, []string{"\x00\xff"}, md["key-bin"])
			assert.Equal(t, []string{"application/grpc+json"}, md["content-type"])
			deadline, _ := stream.Context().Deadline()
			assert.WithinDuration(t, want, deadline, time.Minute)
			assert.NoError(t, stream.SetHeader(metadata.Pairs("head", "h")))
			stream.SetTrailer(metadata.Pairs("tail", "t"))
			return echo(stream)
		})
		ctx = metadata.AppendToOutgoingContext(ctx, "key", "1", "key", "2", "key-bin", "\x00\xff")
		var header, trailer metadata.MD
		reply, err := Invoke(ctx, conn, method, []byte("no protobuf"),
			grpc.Header(&header), grpc.Trailer(&trailer), grpc.CallContentSubtype("json"), grpc.UseCompressor("gzip"))
		require.NoError(t, err)
		assert.Equal(t, "no protobuf", string(reply))
		assert.Equal(t, []string{"h"}, header["head"])
		assert.Equal(t, []string{"t"}, trailer["tail"])
	})
}

func TestEmptyMessagesPass(t *testing.T) {
	withAndWithoutHandler(t, func(t *testing.T, unary map[string]Handler) {
		conn, _ := front(t, unary, echo)
		reply, err := Invoke(t.Context(), conn, method, nil)
		require.NoError(t, err)
		assert.Empty(t, reply)
	})
}

func TestStatusKeepsItsDetails(t *testing.T) {
	want, err := status.New(codes.PermissionDenied, "not yours").WithDetails(wrapperspb.String("detail"))
	require.NoError(t, err)
	withAndWithoutHandler(t, func(t *testing.T, unary map[string]Handler) {
		conn, _ := front(t, unary, func(stream grpc.ServerStream) error {
			stream.SetTrailer(metadata.Pairs("tail", "t"))
			return want.Err()
		})
		var trailer metadata.MD
		_, err := Invoke(t.Context(), conn, method, nil, grpc.Trailer(&trailer))
		assert.True(t, proto.Equal(want.Proto(), status.Convert(err).Proto()), "%v", err)
		assert.Equal(t, []string{"t"}, trailer["tail"])
	})
}

func TestStreamsPassInBothDirections(t *testing.T) {
	conn, _ := front(t, nil, func(stream grpc.ServerStream) error {
		assert.NoError(t, stream.SendHeader(metadata.Pairs("head", "early")))
		return echo(stream)
	})
	stream := open(t.Context(), t, conn)
	header, err := stream.Header()
	require.NoError(t, err)
	assert.Equal(t, []string{"early"}, header["head"])
	var reply frame
	for i := range 50 {
		message := bytes.Repeat([]byte{byte(i)}, i*2000)
		require.NoError(t, stream.SendMsg(frameOf(message)))
		require.NoError(t, stream.RecvMsg(&reply))
		require.True(t, bytes.Equal(message, reply.take()))
	}
	require.NoError(t, stream.CloseSend())
	assert.ErrorIs(t, stream.RecvMsg(&reply), io.EOF)
}

func TestCancellingReachesTheCallee(t *testing.T) {
	withAndWithoutHandler(t, func(t *testing.T, unary map[string]Handler) {
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan struct{})
		conn, _ := front(t, unary, func(stream grpc.ServerStream) error {
			cancel()
			<-stream.Context().Done()
			close(ended)
			return nil
		})
		_, err := Invoke(ctx, conn, method, nil)
		assert.Equal(t, codes.Canceled, status.Code(err))
		<-ended
	})
}

func TestHandlerRewritesOnlyItsMethod(t *testing.T) {
	conn, _ := front(t, map[string]Handler{method: func(ctx context.Context, request []byte, next Next) ([]byte, error) {
		reply, err := next(ctx, append(request, " there"...))
		return append(reply, " and back"...), err
	}}, echo)
	for name, want := range map[string]string{method: "go there and back", method + "2": "go"} {
		reply, err := Invoke(t.Context(), conn, name, []byte("go"))
		require.NoError(t, err)
		assert.Equal(t, want, string(reply))
	}
}

func TestNextMayOutliveItsHandler(t *testing.T) {
	answered, late := make(chan struct{}), make(chan error)
	conn, _ := front(t, map[string]Handler{method: func(ctx context.Context, request []byte, next Next) ([]byte, error) {
		go func() {
			<-answered
			_, err := next(context.WithoutCancel(ctx), request)
			late <- err
		}()
		return []byte("stored"), nil
	}}, echo)
	reply, err := Invoke(t.Context(), conn, method, nil)
	require.NoError(t, err)
	assert.Equal(t, "stored", string(reply))
	close(answered)
	assert.NoError(t, <-late)
}

func TestFailureToConnectIsUnavailable(t *testing.T) {
	server := NewServer(Options{Connect: func(context.Context) (grpc.ClientConnInterface, error) { return nil, errors.New("away") }})
	defer server.Shutdown(0)
	_, err := Invoke(t.Context(), serve(t, server.Serve), method, nil)
	assert.Equal(t, status.Error(codes.Unavailable, "away").Error(), err.Error())
}

func TestMessagesPassUpToTheLimit(t *testing.T) {
	big := make([]byte, MaxMessageSize+1)
	withAndWithoutHandler(t, func(t *testing.T, unary map[string]Handler) {
		conn, _ := front(t, unary, echo)
		reply, err := Invoke(t.Context(), conn, method, big[1:])
		require.NoError(t, err)
		assert.Equal(t, MaxMessageSize, len(reply))
		_, err = Invoke(t.Context(), conn, method, big)
		assert.Equal(t, codes.ResourceExhausted, status.Code(err), "a request")

		conn, _ = front(t, unary, func(stream grpc.ServerStream) error { return stream.SendMsg(frameOf(big)) })
		_, err = Invoke(t.Context(), conn, method, nil, grpc.MaxCallRecvMsgSize(2*MaxMessageSize))
		assert.Equal(t, codes.ResourceExhausted, status.Code(err), "a reply")
	})
}

func TestCallsBeyondTheLimitAreRefused(t *testing.T) {
	var arrived atomic.Int32
	conn, _ := front(t, nil, func(stream grpc.ServerStream) error {
		arrived.Add(1)
		return echo(stream)
	})
	ctx, cancel := context.WithCancel(t.Context())
	for range MaxCalls {
		open(ctx, t, conn)
	}
	require.Eventually(t, func() bool { return arrived.Load() == MaxCalls }, time.Minute, time.Millisecond)
	_, err := Invoke(t.Context(), conn, method, nil)
	assert.Equal(t, codes.ResourceExhausted, status.Code(err))

	cancel()
	require.Eventually(t, func() bool {
		_, err := Invoke(t.Context(), conn, method, nil)
		return err == nil
	}, time.Minute, time.Millisecond)
}

func TestShutdownCancelsCallsThatOutlastItsGrace(t *testing.T) {
	conn, server := front(t, nil, echo)
	stream := open(t.Context(), t, conn)
	require.NoError(t, stream.SendMsg(frameOf(nil)))
	require.NoError(t, stream.RecvMsg(&frame{}))
	server.Shutdown(time.Millisecond)
	assert.Equal(t, codes.Unavailable, status.Code(stream.RecvMsg(&frame{})))
}

package forward

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	_ "google.golang.org/grpc/encoding/gzip" // so that compressed calls pass
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// The limits of a Server. A call beyond either is refused at once with codes.ResourceExhausted.
const (
	// MaxMessageSize is the size of the largest request or reply, in bytes.
	MaxMessageSize = 64 << 20
	// MaxCalls is the number of calls that may be under way, over all connections.
	MaxCalls = 1024
)

const (
	// The windows are fixed, which spares the pings by which gRPC would size them. A call's is the
	// least there is, since so much can come before anyone asks. gRPC widens it for a message that is being read.
	connWindow, streamWindow = 1 << 20, 64 << 10
	// workers serve calls on stacks that have grown already. Further calls get new goroutines.
	workers = 2
	// handshakeTimeout also bounds how long a client that says nothing delays Shutdown.
	handshakeTimeout = 5 * time.Second
)

// Options says where calls go.
type Options struct {
	// Connect returns the connection for one call, and may wait for it. An error
	// without a gRPC status reaches the caller as codes.Unavailable.
	Connect func(ctx context.Context) (grpc.ClientConnInterface, error)
	// Unary takes over unary methods, by full name, such as "/csi.v1.Node/NodeStageVolume".
	Unary map[string]Handler
	// Budget is shared by all Servers of a process. If it is nil, the Server has one of its own.
	Budget *Budget
}

// Server forwards the calls that come to its listeners. Shutdown releases it.
type Server struct {
	opts  Options
	grpc  *grpc.Server
	calls chan struct{}
}

// NewServer returns a server that has no listener yet.
func NewServer(opts Options) *Server {
	opts.Budget = cmp.Or(opts.Budget, &Budget{})
	s := &Server{opts: opts, calls: make(chan struct{}, MaxCalls)}
	s.grpc = grpc.NewServer(
		grpc.UnknownServiceHandler(s.handle),
		grpc.ForceServerCodecV2(codec{}),
		grpc.MaxRecvMsgSize(MaxMessageSize),
		grpc.MaxSendMsgSize(MaxMessageSize),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connWindow),
		grpc.Creds(metering(&opts.Budget.requests)),
		grpc.ReadBufferSize(0), // the meter has one
		grpc.NumStreamWorkers(workers),
		grpc.ConnectionTimeout(handshakeTimeout))
	return s
}

// Serve accepts connections until Shutdown, and then returns nil. It closes the listener.
func (s *Server) Serve(listener net.Listener) error {
	if err := s.grpc.Serve(listener); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
		return fmt.Errorf("serving %s: %w", listener.Addr(), err)
	}
	return nil
}

// Shutdown closes the listeners, tells clients to reconnect, and waits for the
// calls in flight. Those that outlast grace are cancelled.
func (s *Server) Shutdown(grace time.Duration) {
	defer time.AfterFunc(grace, s.grpc.Stop).Stop()
	s.grpc.GracefulStop()
}

func (s *Server) handle(_ any, caller grpc.ServerStream) error {
	select {
	case s.calls <- struct{}{}:
		defer func() { <-s.calls }()
	default:
		return status.Errorf(codes.ResourceExhausted, "%d calls are under way already; try again later", MaxCalls)
	}
	method, _ := grpc.MethodFromServerStream(caller)
	md, _ := metadata.FromIncomingContext(caller.Context())
	delete(md, "grpc-accept-encoding") // each hop agrees on its own compression
	ctx := metadata.NewOutgoingContext(caller.Context(), md)
	if handler := s.opts.Unary[method]; handler != nil {
		return s.takeOver(ctx, caller, method, handler)
	}
	return s.pass(ctx, caller, method)
}

func (s *Server) connect(ctx context.Context) (grpc.ClientConnInterface, error) {
	conn, err := s.opts.Connect(ctx)
	if _, hasStatus := status.FromError(err); hasStatus {
		return conn, err
	}
	code := codes.Unavailable
	if ctx.Err() != nil {
		code = status.FromContextError(ctx.Err()).Code()
	}
	return nil, status.Error(code, err.Error())
}

// callOptions returns the options for sending on the call that ctx belongs to.
func callOptions(ctx context.Context) []grpc.CallOption {
	opts := []grpc.CallOption{grpc.ForceCodecV2(codec{}), grpc.MaxCallRecvMsgSize(MaxMessageSize)}
	for _, contentType := range metadata.ValueFromIncomingContext(ctx, "content-type") {
		if subtype, ok := strings.CutPrefix(contentType, "application/grpc+"); ok {
			opts = append(opts, grpc.CallContentSubtype(subtype))
		}
	}
	return opts
}

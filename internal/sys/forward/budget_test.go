package forward

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func awaitUsed(t *testing.T, b *Budget, requests, replies int64) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.Equal(c, [2]int64{requests, replies}, [2]int64{b.requests.used.Load(), b.replies.used.Load()})
	}, time.Minute, time.Millisecond)
}

func TestMessagesPastTheBudgetAreRefusedAndSmallOnesPass(t *testing.T) {
	withAndWithoutHandler(t, func(t *testing.T, unary map[string]Handler) {
		var arrived atomic.Int32
		conn, server := front(t, unary, func(stream grpc.ServerStream) error {
			var request frame
			if err := stream.RecvMsg(&request); err != nil {
				return err
			}
			arrived.Add(1)
			return stream.SendMsg(frameOf(make([]byte, binary.BigEndian.Uint32(request.take()))))
		})
		call := func(request, reply int) error {
			message := make([]byte, request)
			binary.BigEndian.PutUint32(message, uint32(reply))
			_, err := Invoke(t.Context(), conn, method, message)
			return err
		}
		const room = 1 << 20
		budget := server.opts.Budget
		for _, a := range []*account{&budget.requests, &budget.replies} {
			require.True(t, a.take(MaxBytes-room))
			defer a.give(MaxBytes - room)
		}

		assert.Equal(t, errOverBudget.Error(), call(room+1, 0).Error())
		assert.Zero(t, arrived.Load())
		assert.Equal(t, errOverBudget.Error(), call(4, room+1).Error())
		awaitUsed(t, budget, MaxBytes-room, MaxBytes-room)
		require.NoError(t, call(room, room))

		awaitUsed(t, budget, MaxBytes-room, MaxBytes-room)
		for _, a := range []*account{&budget.requests, &budget.replies} {
			require.True(t, a.take(room))
			defer a.give(room)
		}
		require.NoError(t, call(smallMessage, smallMessage))
	})
}

func TestReplyCountsUntilItsCallerReadsItOrGoes(t *testing.T) {
	const size = 24 << 20
	conn, server := front(t, nil, func(stream grpc.ServerStream) error { return stream.SendMsg(frameOf(make([]byte, size))) })
	budget := server.opts.Budget
	ask := func(ctx context.Context) grpc.ClientStream {
		stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method, grpc.ForceCodecV2(codec{}), grpc.MaxCallRecvMsgSize(size))
		require.NoError(t, err)
		require.NoError(t, stream.CloseSend())
		return stream
	}
	idle := func() bool { return len(server.calls) == 0 }
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	first, _ := ask(t.Context()), ask(ctx)
	awaitUsed(t, budget, 0, 2*size)
	require.Eventually(t, idle, time.Minute, time.Millisecond)
	assert.Equal(t, codes.ResourceExhausted, status.Code(ask(t.Context()).RecvMsg(&frame{})))

	require.NoError(t, first.RecvMsg(&frame{}))
	awaitUsed(t, budget, 0, size)
	cancel()
	awaitUsed(t, budget, 0, 0)

	ask(t.Context())
	awaitUsed(t, budget, 0, size)
	require.Eventually(t, idle, time.Minute, time.Millisecond)
	server.Shutdown(0)
	awaitUsed(t, budget, 0, 0)
}

// wire is a connection that has received these bytes.
type wire struct {
	net.Conn
	io.Reader
}

func (w wire) Read(p []byte) (int, error) { return w.Reader.Read(p) }
func (wire) Write(p []byte) (int, error)  { return len(p), nil }
func (wire) Close() error                 { return nil }

func wireFrame(kind, flags byte, stream uint32, payload ...byte) []byte {
	header := append(binary.BigEndian.AppendUint32(nil, uint32(len(payload))<<8|uint32(kind)), flags)
	return append(binary.BigEndian.AppendUint32(header, stream), payload...)
}

func TestMeterCountsAMessageFromItsFirstByte(t *testing.T) {
	const size = 40 << 20
	start := append(binary.BigEndian.AppendUint32([]byte{0}, size), make([]byte, 100)...)
	begin := func(stream uint32) []byte { return wireFrame(frameHeaders, 0, stream) }
	var a account
	var in bytes.Buffer
	m := newMeter(wire{Reader: &in}, &a)
	receive := func(frames ...[]byte) (changed bool) {
		sent := slices.Concat(frames...)
		in.Write(sent)
		got := make([]byte, len(sent))
		_, err := io.ReadFull(m, got)
		require.NoError(t, err)
		return !bytes.Equal(sent, got)
	}

	assert.False(t, receive(begin(1), wireFrame(frameData, 0, 1, start[:2]...), wireFrame(frameData, flagPadded, 1, slices.Concat([]byte{1}, start[2:], []byte{0})...)))
	assert.EqualValues(t, size, a.used.Load())
	assert.True(t, receive(begin(3), wireFrame(frameData, 0, 3, start...)), "the second does not fit")

	for _, b := range wireFrame(frameReset, 0, 1, 0, 0, 0, 8) {
		_, _ = m.Write([]byte{b})
	}
	assert.False(t, receive(wireFrame(frameData, 0, 1, start...)))
	assert.Zero(t, a.used.Load(), "what comes after our reset is no new message")

	for i, end := range [][]byte{wireFrame(frameReset, 0, 5, 0, 0, 0, 8), wireFrame(frameHeaders, flagEndStream, 7), nil} {
		stream := uint32(5 + 2*i)
		receive(begin(stream), wireFrame(frameData, 0, stream, start...))
		assert.EqualValues(t, size, a.used.Load())
		if receive(end); end == nil {
			require.NoError(t, m.Close())
		}
		assert.Zero(t, a.used.Load())
	}
}

func FuzzMeter(f *testing.F) {
	f.Add(slices.Concat(wireFrame(frameHeaders, 0, 1), wireFrame(frameData, flagPadded, 1, 9, 0, 1, 0, 0, 0), wireFrame(frameData, 0, 1, 0, 1, 0, 0, 0)))
	f.Fuzz(func(t *testing.T, received []byte) {
		var a account
		m := newMeter(wire{Reader: bytes.NewReader(received)}, &a)
		_, _ = io.Copy(io.Discard, m)
		_, _ = m.Write(received)
		require.NoError(t, m.Close())
		require.Zero(t, a.used.Load())
	})
}

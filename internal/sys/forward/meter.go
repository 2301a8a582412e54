package forward

import (
	"bufio"
	"context"
	"encoding/binary"
	"net"
	"sync"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/peer"
)

// The parts of HTTP/2 (RFC 9113), and of gRPC over it, that a meter needs.
const (
	prefaceSize = 24 // what a client sends before its first frame
	headerSize  = 9
	// maxFrameSize is the default, and gRPC offers no more.
	maxFrameSize = 16 << 10

	frameData, frameHeaders, frameReset = 0, 1, 3
	flagEndStream, flagPadded           = 0x1, 0x8

	// prefixSize covers what comes before each message: whether it is compressed, and its length.
	prefixSize = 5
)

// refusal is no valid protobuf, so it is an error also to a caller that does not look for it.
const refusal = "\x00over budget"

// refusalOnWire ends with the prefix of a message of 4 GiB, so that gRPC never reads what is left of the real one.
const refusalOnWire = "\x00\x00\x00\x00\x0c" + refusal + "\x00\xff\xff\xff\xff"

// meter is a connection that counts each incoming message against an account, from its first byte to its last.
//
// gRPC reads any number of messages side by side, each into memory as a whole, and tells of none before
// its end. So the meter looks for their lengths on the wire, and overwrites the start of one that does
// not fit with a refusal. That ends its call alone, and the sender stops after one window.
type meter struct {
	net.Conn
	account *account
	open    context.Context
	closed  context.CancelFunc

	in *bufio.Reader
	// checked is how many bytes of in may be handed on.
	checked int
	out     frameScanner

	mu sync.Mutex
	// streams holds those that may still bring data. Frames of any other come after a reset, and gRPC drops them.
	streams map[uint32]*message
	// newest is the last stream that the client has begun.
	newest uint32
}

// message is the one that is arriving on a stream.
type message struct {
	prefix        []byte
	left, counted int
}

type frameHeader []byte

func (h frameHeader) size() int       { return int(binary.BigEndian.Uint32(h) >> 8) }
func (h frameHeader) kind() byte      { return h[3] }
func (h frameHeader) has(f byte) bool { return h[4]&f != 0 }
func (h frameHeader) stream() uint32  { return binary.BigEndian.Uint32(h[5:]) &^ (1 << 31) }

func newMeter(conn net.Conn, a *account) *meter {
	m := &meter{Conn: conn, account: a, in: bufio.NewReaderSize(conn, 2*(headerSize+maxFrameSize)), streams: map[uint32]*message{}}
	m.open, m.closed = context.WithCancel(context.Background())
	return m
}

func (m *meter) Read(p []byte) (int, error) {
	if m.checked == 0 {
		header, err := m.in.Peek(headerSize)
		if err != nil {
			return 0, err
		}
		size := frameHeader(header).size()
		if size <= maxFrameSize { // gRPC ends the connection for a larger one
			whole, err := m.in.Peek(headerSize + size)
			if err != nil {
				return 0, err
			}
			m.check(whole[:headerSize], whole[headerSize:])
		}
		m.checked = headerSize + size
	}
	n, err := m.in.Read(p[:min(len(p), m.checked)])
	m.checked -= n
	return n, err
}

func (m *meter) check(h frameHeader, payload []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if msg := m.streams[h.stream()]; msg != nil && h.kind() == frameData {
		if h.has(flagPadded) && len(payload) > 0 {
			payload = payload[1:max(1, len(payload)-int(payload[0]))]
		}
		m.follow(msg, payload)
	}
	if m.track(h); h.kind() <= frameHeaders && h.has(flagEndStream) {
		m.drop(h.stream())
	}
}

// track takes a frame of either direction. Only the client begins streams, and their numbers rise.
func (m *meter) track(h frameHeader) {
	switch {
	case h.kind() == frameHeaders && h.stream() > m.newest && m.open.Err() == nil:
		m.newest, m.streams[h.stream()] = h.stream(), &message{}
	case h.kind() == frameReset:
		m.drop(h.stream())
	}
}

// follow takes the next bytes of a stream.
func (m *meter) follow(msg *message, data []byte) {
	for len(data) > 0 {
		if had := len(msg.prefix); had < prefixSize {
			n := min(prefixSize-had, len(data))
			if msg.prefix = append(msg.prefix, data[:n]...); len(msg.prefix) < prefixSize {
				return
			}
			// A start that is split over two frames cannot be overwritten. That message is refused at its end.
			if !m.admit(msg) && had == 0 && len(data) >= len(refusalOnWire) {
				copy(data, refusalOnWire)
			}
			data = data[n:]
		}
		n := min(msg.left, len(data))
		if data, msg.left = data[n:], msg.left-n; msg.left == 0 {
			m.account.give(msg.counted)
			*msg = message{prefix: msg.prefix[:0]}
		}
	}
}

// admit lets in a message that is too large by itself, for gRPC to refuse with its size.
func (m *meter) admit(msg *message) bool {
	msg.left = int(binary.BigEndian.Uint32(msg.prefix[1:]))
	if msg.left <= smallMessage || msg.left > MaxMessageSize {
		return true
	}
	if !m.account.take(msg.left) {
		return false
	}
	msg.counted = msg.left
	return true
}

func (m *meter) drop(stream uint32) {
	if msg := m.streams[stream]; msg != nil {
		m.account.give(msg.counted)
		delete(m.streams, stream)
	}
}

// Write notes the streams that our side begins or gives up.
func (m *meter) Write(p []byte) (int, error) {
	m.out.scan(p, func(h frameHeader) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.track(h)
	})
	return m.Conn.Write(p)
}

func (m *meter) Close() error {
	m.mu.Lock()
	m.closed()
	for stream := range m.streams {
		m.drop(stream)
	}
	m.mu.Unlock()
	return m.Conn.Close()
}

// frameScanner finds the frames' headers in bytes that come in any pieces.
type frameScanner struct {
	header frameHeader
	skip   int
}

func (s *frameScanner) scan(p []byte, found func(frameHeader)) {
	for len(p) > 0 {
		n := min(s.skip, len(p))
		p, s.skip = p[n:], s.skip-n
		n = min(headerSize-len(s.header), len(p))
		if s.header, p = append(s.header, p[:n]...), p[n:]; len(s.header) == headerSize {
			found(s.header)
			s.header, s.skip = s.header[:0], s.header.size()
		}
	}
}

// meteringCredentials wrap a server's connections, in the one way that lets a call find its own. They secure nothing.
type meteringCredentials struct {
	credentials.TransportCredentials
	account *account
}

func metering(a *account) credentials.TransportCredentials {
	return meteringCredentials{insecure.NewCredentials(), a}
}

func (c meteringCredentials) Clone() credentials.TransportCredentials { return c }

func (c meteringCredentials) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	m := newMeter(conn, c.account)
	m.checked = prefaceSize
	return m, m, nil
}

// AuthType makes a meter a credentials.AuthInfo, by which a call finds it.
func (*meter) AuthType() string { return "insecure" }

// connectionOf returns a context that ends with the connection on which a call came.
func connectionOf(call context.Context) context.Context {
	from, _ := peer.FromContext(call)
	return from.AuthInfo.(*meter).open
}

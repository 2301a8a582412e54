package clients

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// The errors of Get and Await. A driver tells them apart to blame the right
// party: the author of the name, the absent provider, or its own shutdown.
var (
	ErrInvalidName = errors.New("invalid name")
	ErrNoAnswer    = errors.New("no socket answers")
	ErrClosed      = errors.New("the client cache is closed")
)

// Options configures a Cache.
type Options struct {
	// Dirs hold the sockets, in order of preference. They need not exist yet.
	Dirs []string
	// PollInterval is the time between full scans. Zero means watcher.DefaultPollInterval.
	PollInterval time.Duration
	// PollOnly turns off the watches.
	PollOnly bool
	// HealthInterval is the time between the health checks of providers that Run
	// makes. With zero it makes none, and CheckHealth can start them later.
	HealthInterval time.Duration
	// DialOptions apply to each connection: a message limit, interceptors, or a
	// service config with a retry policy. The cache overrides a dialer, transport
	// credentials and an idle timeout, and a service config's waitForReady.
	DialOptions []grpc.DialOption
	// WrapConn, if set, is given each connection before gRPC, to count or trace its bytes.
	WrapConn func(net.Conn) net.Conn
	// WaitForReady makes Get succeed for a name that has a socket or has answered
	// before, even if it is down now. Calls then wait until it answers, as in gRPC.
	WaitForReady bool
	// SkipStandIns passes over the sockets that a monitor serves, with
	// --serve-old-sockets, at paths that a provider has left.
	SkipStandIns bool
	// Events receives WatchDegraded and WatchRestored. For providers it also
	// receives the provider events and ClientEvicted.
	Events event.Sink
	// OnAnswer is called, on a goroutine of its own, whenever a name starts to
	// answer: for the first time, at another path, or again at the same one.
	OnAnswer func(name string)
}

// locator is what differs between providers, registered drivers and one fixed driver.
type locator interface {
	// key checks a name, and returns the name under which it is cached.
	key(name string) (string, error)
	// sockets returns the paths at which a name may listen, best first.
	sockets(ctx context.Context, name string) []string
	// names returns every name that has a socket.
	names(ctx context.Context) []string
	// notice returns the names that a change at path concerns, without
	// blocking. An empty path stands for a change anywhere.
	notice(path string) []string
}

// Cache is a cache of gRPC clients by name. Its methods may be called from any goroutine.
//
// With Run it follows sockets as they come, move and go. Without, it looks for
// a socket only when a caller finds no working connection.
type Cache struct {
	opts    Options
	locator locator
	// events receives the provider events. It is nil for drivers.
	events event.Sink
	// health is nil for drivers.
	health *providerHealth

	life    context.Context
	end     context.CancelFunc
	tasks   sync.WaitGroup
	started chan struct{}

	mu       sync.Mutex
	entries  map[string]*entry
	changed  chan struct{}
	running  bool
	excluded string
}

func newCache(opts Options) *Cache {
	opts.Dirs, opts.DialOptions = slices.Clone(opts.Dirs), slices.Clone(opts.DialOptions)
	if opts.PollInterval <= 0 {
		opts.PollInterval = watcher.DefaultPollInterval
	}
	life, end := context.WithCancel(context.Background())
	return &Cache{
		opts:    opts,
		life:    life,
		end:     end,
		started: make(chan struct{}),
		entries: map[string]*entry{},
		changed: make(chan struct{}),
	}
}

// Get returns a client for name. If no working connection is cached it looks
// for a socket once, and fails with ErrNoAnswer if none answers; but see
// Options.WaitForReady.
func (c *Cache) Get(ctx context.Context, name string) (*Conn, error) {
	return c.client(ctx, name, false)
}

// Await is like Get, but waits until name answers or ctx ends. So do the calls
// of the client that it returns.
func (c *Cache) Await(ctx context.Context, name string) (*Conn, error) {
	return c.client(ctx, name, true)
}

func (c *Cache) client(ctx context.Context, name string, wait bool) (*Conn, error) {
	name, err := c.locator.key(name)
	if err != nil {
		return nil, err
	}
	conn, err := c.borrow(ctx, name, wait)
	if err == nil {
		conn.calls.Done()
	} else if wait || !c.opts.WaitForReady || !errors.Is(err, ErrNoAnswer) || !c.knows(name) {
		return nil, err
	}
	return &Conn{cache: c, name: name, wait: wait || c.opts.WaitForReady}, nil
}

// knows reports whether name has answered or has a socket.
func (c *Cache) knows(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[name]
	return e != nil && e.known()
}

// Dirs returns the directories in which sockets are looked for, in order.
func (c *Cache) Dirs() []string { return slices.Clone(c.opts.Dirs) }

// Exclude keeps the sockets that lie in dir from being used, by whatever link
// they are reached. It is for a caller that serves sockets there itself.
func (c *Cache) Exclude(dir string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.excluded = dir
}

// Close ends Run and closes every connection, cutting off calls in flight. It
// waits for OnAnswer to return, so it must not be called from there.
func (c *Cache) Close() {
	c.mu.Lock()
	c.end() // under the lock, so that no task starts after the wait has begun
	for _, e := range c.entries {
		e.stopRetry()
	}
	c.mu.Unlock()
	c.tasks.Wait()
}

// spawn starts a task that Close waits for, unless the cache is closed. c.mu must be held.
func (c *Cache) spawn(task func()) {
	if c.life.Err() == nil {
		c.tasks.Go(task)
	}
}

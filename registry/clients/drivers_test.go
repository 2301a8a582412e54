package clients

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// testRegistrar answers GetInfo, or hangs if it has no info. It fails the test if it is notified.
type testRegistrar struct {
	registration.UnimplementedRegistrationServer
	t     *testing.T
	info  *registration.PluginInfo
	asked atomic.Int32
}

func (r *testRegistrar) GetInfo(ctx context.Context, _ *registration.InfoRequest) (*registration.PluginInfo, error) {
	r.asked.Add(1)
	if r.info == nil {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return r.info, nil
}

func (r *testRegistrar) NotifyRegistrationStatus(context.Context, *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	r.t.Error("only kubelet may notify a registrar")
	return &registration.RegistrationStatusResponse{}, nil
}

func (b *bed) serveRegistrar(listener net.Listener, info *registration.PluginInfo) *testRegistrar {
	r := &testRegistrar{t: b.t, info: info}
	server := grpc.NewServer()
	registration.RegisterRegistrationServer(server, r)
	go func() { _ = server.Serve(listener) }()
	b.t.Cleanup(server.Stop)
	return r
}

func (b *bed) register(file, name, endpoint string) *testRegistrar {
	info := &registration.PluginInfo{Type: registration.CSIPlugin, Name: name, Endpoint: endpoint}
	return b.serveRegistrar(b.listen(b.root+"/registry/"+file), info)
}

func (b *bed) drivers() *Cache {
	opts := b.options()
	opts.Dirs, opts.HealthInterval = []string{b.root + "/registry"}, time.Millisecond
	return NewDrivers(opts)
}

func TestDriversAreFoundThroughTheirRegistrars(t *testing.T) {
	b := newBed(t)
	endpoint := b.provider(b.first)
	registrar := b.register("a-reg.sock", "a.csi.example.com", "unix://"+b.first)
	b.register("self.sock", "self.example.com", "")
	b.register(".hidden.sock", "hidden.example.com", "")
	b.serveRegistrar(b.listen(b.root+"/registry/dra.sock"), &registration.PluginInfo{Type: registration.DRAPlugin, Name: "gpu.example.com"})
	b.provider(b.root + "/registry/dead.sock").Kill()

	c := b.run(b.drivers())
	list := c.List()
	require.Len(t, list, 2)
	assert.Equal(t, Status{Name: "a.csi.example.com", Socket: b.first, Up: true, Since: list[0].Since}, list[0])
	assert.Equal(t, Status{Name: "self.example.com", Socket: b.root + "/registry/self.sock", Up: true, Since: list[1].Since}, list[1])
	assert.Equal(t, b.first, b.who(b.get(c, "a.csi.example.com")))
	_, err := c.Get(b.ctx, "gpu.example.com")
	assert.ErrorIs(t, err, ErrNoAnswer)
	_, err = c.Get(b.ctx, "../a")
	assert.ErrorIs(t, err, ErrInvalidName)

	assert.EqualValues(t, 1, registrar.asked.Load())
	assert.Equal(t, 1, endpoint.Calls().Version, "drivers get no health check")
	assert.Empty(t, b.seen())
}

func TestHungRegistrarDelaysNoOtherDriver(t *testing.T) {
	b := newBed(t)
	b.serveRegistrar(b.listen(b.root+"/registry/a-hung.sock"), nil)
	b.provider(b.first)
	b.register("b.sock", "well", b.first)
	c := b.idle(b.drivers())
	assert.Equal(t, b.first, b.who(b.get(c, "well")))

	c.mu.Lock()
	defer c.mu.Unlock()
	hung := c.locator.(*driverRegistry).registrars[b.root+"/registry/a-hung.sock"]
	assert.Equal(t, registrarNew, hung.state, "its first question is still open")
}

func TestEndpointMadeAgainIsNoticedWithoutItsRegistrar(t *testing.T) {
	b := newBed(t)
	b.register("a.sock", "a", b.first)
	c := b.run(b.drivers())
	for range 5 {
		endpoint := b.provider(b.first)
		b.awaitStatus(c, "a", b.first, true)
		endpoint.Stop()
		require.NoError(t, os.Remove(b.root+"/first"))
		b.awaitStatus(c, "a", b.first, false)
	}
	b.awaitAnswers("a", "a", "a", "a", "a")
	assert.Empty(t, b.seen())
}

func TestDriverFollowsItsRegistration(t *testing.T) {
	b := newBed(t)
	b.provider(b.first)
	b.provider(b.second)
	c := b.run(b.drivers())

	listen := b.bind(b.root + "/registry/a.sock")
	b.until(func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		r := c.locator.(*driverRegistry).registrars[b.root+"/registry/a.sock"]
		return r != nil && r.state == registrarRetrying
	})
	b.serveRegistrar(listen(), &registration.PluginInfo{Type: registration.CSIPlugin, Name: "a", Endpoint: b.first})
	b.awaitStatus(c, "a", b.first, true)

	require.NoError(t, os.Remove(b.root+"/registry/a.sock"))
	b.awaitStatus(c, "a", b.first, false)
	b.register("a.sock", "a", b.second)
	b.awaitStatus(c, "a", b.second, true)
}

func TestNewestRegistrationOfANameWins(t *testing.T) {
	b := newBed(t)
	b.provider(b.first)
	b.provider(b.second)
	b.register("old.sock", "a", b.first)
	require.NoError(t, os.Chtimes(b.root+"/registry/old.sock", time.Time{}, time.Unix(1, 0)))
	c := b.run(b.drivers())
	b.register("new.sock", "a", b.second)
	b.awaitStatus(c, "a", b.second, true)
}

func TestFixedDriverIsAwaitedUnderAnyName(t *testing.T) {
	b := newBed(t)
	c := b.run(NewDriver("unix://"+b.first, b.options()))
	_, err := c.Get(b.ctx, "any name")
	require.ErrorIs(t, err, ErrNoAnswer)

	p := b.provider(b.first)
	b.awaitStatus(c, "", b.first, true)
	client, err := c.Await(b.ctx, "another")
	require.NoError(t, err)
	p.Stop()
	result := make(chan error)
	go func() {
		_, err := askVersion(b.ctx, client)
		result <- err
	}()
	b.awaitWaiter(c, "")
	b.provider(b.first)
	require.NoError(t, <-result)
	b.awaitAnswers("", "")
	assert.Empty(t, b.seen())
}

func TestAskingForAnAbsentDriverWakesNobody(t *testing.T) {
	for name, leave := range map[string]func(path string){
		"no socket": func(string) {},
		"a dead one": func(path string) {
			listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
			require.NoError(t, err)
			listener.SetUnlinkOnClose(false)
			require.NoError(t, listener.Close())
		},
	} {
		b := newBed(t)
		require.NoError(t, os.MkdirAll(filepath.Dir(b.first), 0o755))
		leave(b.first)
		c := NewDriver(b.first, Options{})
		_, _ = c.Get(t.Context(), "")
		changed := c.Changed()
		_, err := c.Get(t.Context(), "")
		require.ErrorIs(t, err, ErrNoAnswer)
		c.Close()
		select {
		case <-changed:
			t.Errorf("with %s, a Get closed Changed", name)
		default:
		}
	}
}

package clients

import (
	"cmp"
	"context"
	"time"

	"github.com/cenkalti/backoff/v4"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/csi-medic/csi-medic/internal/sys/awake"
	"github.com/csi-medic/csi-medic/internal/sys/socket"
)

const registrarTimeout = 2 * time.Second

type registrarState int

const (
	registrarNew      registrarState = iota // the first question is under way
	registrarRetrying                       // it did not answer, and is being asked again
	registrarSilent                         // it did not answer; the next refresh asks again
	registrarAnswered
)

// registrar is one registration socket. Cache.mu guards it.
type registrar struct {
	socket socketFile
	state  registrarState
	stop   context.CancelFunc
	// driver and endpoint are set if it answered for a CSI driver.
	driver, endpoint string
}

// startAsking asks a registrar who it is, beside all others. A fresh one may be
// between bind and listen, so it is asked for a while. Cache.mu must be held.
func (d *driverRegistry) startAsking(at socketFile, fresh bool) {
	ctx, stop := context.WithCancel(d.cache.life)
	r := &registrar{socket: at, state: registrarRetrying, stop: stop}
	var retry backoff.BackOff = &backoff.StopBackOff{}
	if fresh {
		r.state = registrarNew
		retry = backoff.WithMaxRetries(backoff.NewExponentialBackOff(
			backoff.WithInitialInterval(dialRetryShortest),
			backoff.WithMultiplier(2),
			backoff.WithMaxInterval(dialRetryLongest)), dialRetries)
	}
	d.registrars[at.path] = r
	d.cache.spawn(func() {
		defer stop()
		info, err := backoff.RetryNotifyWithData(
			func() (*registration.PluginInfo, error) { return askRegistrar(ctx, at.path) },
			backoff.WithContext(retry, ctx),
			func(error, time.Duration) { d.record(r, registrarRetrying, nil) })
		if err != nil {
			d.record(r, registrarSilent, nil)
			return
		}
		d.record(r, registrarAnswered, info)
	})
}

func (d *driverRegistry) record(r *registrar, state registrarState, info *registration.PluginInfo) {
	d.cache.mu.Lock()
	defer d.cache.mu.Unlock()
	if d.registrars[r.socket.path] != r || r.state == state {
		return
	}
	r.state = state
	if info.GetType() == registration.CSIPlugin && driverName.MatchString(info.GetName()) {
		r.driver = info.GetName()
		r.endpoint = socket.PathOf(cmp.Or(info.GetEndpoint(), r.socket.path))
	}
	d.changed(r)
}

func askRegistrar(ctx context.Context, path string) (*registration.PluginInfo, error) {
	conn, err := dial(ctx, path, Options{})
	if err != nil {
		return nil, err
	}
	defer conn.close()
	ctx, cancel := awake.WithTimeout(ctx, registrarTimeout)
	defer cancel()
	return registration.NewRegistrationClient(conn.grpc).GetInfo(ctx, &registration.InfoRequest{})
}

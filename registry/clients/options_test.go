package clients

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/secrets-store-csi-driver/provider/v1alpha1"
)

// retryPolicy is like the Secrets Store driver's, with shorter waits.
const retryPolicy = `{"methodConfig": [{
	"name": [{"service": "v1alpha1.CSIDriverProvider"}], "waitForReady": true,
	"retryPolicy": {"maxAttempts": 3, "initialBackoff": "0.001s", "maxBackoff": "0.001s", "backoffMultiplier": 1, "retryableStatusCodes": ["UNAVAILABLE"]}
}]}`

func (b *bed) dialWith(opts ...grpc.DialOption) *Cache {
	options := b.options()
	options.DialOptions = opts
	return b.run(NewProviders(options))
}

func TestCallersMessageLimitReplacesOursAtEverySocket(t *testing.T) {
	b := newBed(t)
	c := b.dialWith(grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(1024)))
	for _, path := range []string{b.first, b.second} {
		p := b.provider(path)
		p.SetReplySize(2048)
		_, err := v1alpha1.NewCSIDriverProviderClient(b.get(c, "vault")).Mount(b.ctx, &v1alpha1.MountRequest{})
		assert.Equal(t, codes.ResourceExhausted, status.Code(err))
		p.Stop()
	}
}

func TestRetryPolicyRepeatsARefusedCall(t *testing.T) {
	b := newBed(t)
	p := b.provider(b.first)
	p.Fail(status.Error(codes.Unavailable, "sealed"))
	_, err := askVersion(b.ctx, b.get(b.dialWith(grpc.WithDefaultServiceConfig(retryPolicy)), "vault"))
	assert.Equal(t, codes.Unavailable, status.Code(err))
	assert.Equal(t, 3, p.Calls().Version)
}

func TestRetryPolicyFollowsAProviderThatDiesDuringTheCall(t *testing.T) {
	b := newBed(t)
	p, standby := b.provider(b.first), b.provider(b.second)
	result := b.mountInFlight(b.get(b.dialWith(grpc.WithDefaultServiceConfig(retryPolicy)), "vault"), p)
	p.Kill()
	require.NoError(t, <-result)
	assert.Equal(t, 1, standby.Calls().Mount)
}

func TestUnusableDialOptionIsExplained(t *testing.T) {
	b := newBed(t)
	b.provider(b.first)
	_, err := b.dialWith(grpc.WithDefaultServiceConfig("{")).Get(b.ctx, "vault")
	assert.ErrorContains(t, err, "service config")
}

func TestWaitForReadyWaitsOnlyForAKnownName(t *testing.T) {
	b := newBed(t)
	opts := b.options()
	opts.WaitForReady = true
	c := b.run(NewProviders(opts))
	_, err := c.Get(b.ctx, "vault")
	require.ErrorIs(t, err, ErrNoAnswer)

	b.provider(b.first).Kill()
	conn := b.get(c, "vault")
	_, err = askVersion(b.ctx, conn, grpc.WaitForReady(false))
	assert.Equal(t, codes.Unavailable, status.Code(err))
	answered := make(chan string)
	go func() {
		path, err := askVersion(b.ctx, conn)
		assert.NoError(t, err)
		answered <- path
	}()
	b.awaitWaiter(c, "vault")
	b.provider(b.second)
	assert.Equal(t, b.second, <-answered)
}

func TestHealthCheckStartsLaterAndEndsWithItsContext(t *testing.T) {
	b := newBed(t)
	p := b.provider(b.first)
	p.Fail(status.Error(codes.Internal, "sealed"))
	c := b.idle(NewProviders(b.options()))
	b.get(c, "vault")
	b.awaitStatus(c, "vault", b.first, true)

	ctx, stop := context.WithCancel(b.ctx)
	ended := make(chan error)
	go func() { ended <- c.CheckHealth(ctx, time.Millisecond) }()
	b.awaitStatus(c, "vault", b.first, false)
	p.Fail(nil)
	b.awaitStatus(c, "vault", b.first, true)
	stop()
	assert.NoError(t, <-ended)

	go func() { ended <- c.CheckHealth(context.Background(), time.Hour) }()
	c.Close()
	assert.NoError(t, <-ended)
}

func TestHealthCheckRefusesWhatItCannotDo(t *testing.T) {
	b := newBed(t)
	assert.ErrorContains(t, b.idle(NewProviders(b.options())).CheckHealth(b.ctx, 0), "positive")
	assert.ErrorContains(t, b.idle(NewDriver(b.first, b.options())).CheckHealth(b.ctx, time.Second), "only providers")
}

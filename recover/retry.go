package recover

import (
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"
)

const (
	firstWait   = 100 * time.Millisecond
	longestWait = time.Minute
	// heldWait is the longest while applications wait too. A longer one could outlast the hold.
	heldWait = time.Second
	// More than flapLimit repairs of a volume within flapWindow is flapping.
	flapLimit  = 5
	flapWindow = time.Minute
)

// retry says when a volume's next attempt may start.
type retry struct {
	backoff   *backoff.ExponentialBackOff
	notBefore time.Time
	repairs   []time.Time // the recent ones that succeeded
	// callsWait is true while a hold keeps the volume's applications waiting.
	callsWait bool
	refusal   refusal
}

func newRetry() retry {
	return retry{backoff: backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(firstWait), backoff.WithMultiplier(2), backoff.WithRandomizationFactor(0.2),
		backoff.WithMaxInterval(longestWait), backoff.WithMaxElapsedTime(0))}
}

func (r *retry) flapping() bool {
	r.repairs = slices.DeleteFunc(r.repairs, func(t time.Time) bool { return time.Since(t) > flapWindow })
	return len(r.repairs) > flapLimit
}

// outageOpened lets the first attempt at a new fault start at once, unless the volume is flapping.
func (r *retry) outageOpened() {
	if r.refusal = (refusal{}); r.flapping() {
		r.failed(nil)
	} else {
		r.reset()
	}
}

func (r *retry) reset() {
	r.backoff.Reset()
	r.notBefore, r.refusal = time.Time{}, refusal{}
}

func (r *retry) repaired() { r.repairs = append(r.repairs, time.Now()) }

// failed returns the wait. Credentials that were refused get the longest,
// since trying them again soon can lock an account.
func (r *retry) failed(err error) time.Duration {
	wait := min(r.backoff.NextBackOff(), longestWait) // jitter can pass the limit
	if refusesCredentials(err) {
		wait = longestWait
	} else if r.callsWait {
		wait = min(wait, heldWait)
	}
	r.notBefore = time.Now().Add(wait)
	return wait
}

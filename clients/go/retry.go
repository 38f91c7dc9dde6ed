package weir

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

const (
	firstBackoff = 10 * time.Millisecond
	maxBackoff   = 2 * time.Second
)

// retry makes attempts until one is allowed, or until no other could be allowed within patience.
func retry(ctx context.Context, patience time.Duration, attempt func() (*Decision, error)) (*Decision, error) {
	started := time.Now()
	for backoff := firstBackoff; ; backoff = min(maxBackoff, 2*backoff) {
		decision, err := attempt()
		wait, helps := leastWait(err)
		timeLeft := patience - time.Since(started)
		if !helps || wait >= timeLeft {
			return decision, err
		}
		// The jitter keeps callers that were refused together from coming back together.
		jitter := backoff/2 + rand.N(backoff/2)
		select {
		case <-time.After(min(timeLeft, wait+jitter)):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// leastWait returns how long the call is sure to fail, and whether waiting helps at all.
//
// Concurrent limits do not count, since a lease may be released long before their retry time.
func leastWait(err error) (wait time.Duration, helps bool) {
	refusal, isRefusal := errors.AsType[*RefusedError](err)
	if !isRefusal {
		return 0, errors.Is(err, ErrUnavailable)
	}
	for _, limit := range refusal.Decision.Limits {
		if limit.RetryAfter != nil && !limit.Shadow && limit.Kind != "CONCURRENT" {
			wait = max(wait, limit.RetryAfter.Duration())
		}
	}
	return wait, refusal.Decision.RetryAfter != nil
}

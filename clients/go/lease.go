package weir

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A renewal is tried this soon after an acquisition or a renewal that got no answer.
	retryRenewal = 500 * time.Millisecond
	// While Weir is away, so many releases wait for it, each for so long. Other leases end by themselves.
	maxWaitingReleases = 1000
	releasePatience    = time.Minute
)

// Lease is a place under concurrent limits. It is renewed in the background until it is released.
type Lease struct {
	// Decision is the decision that granted the lease.
	Decision *Decision

	leases  *leases
	request request
	// This is 0 while the duration is unknown.
	durationMs atomic.Uint32
	// The channels are nil if the call took nothing that has to be released.
	message  chan request
	lost     chan struct{}
	released chan struct{}
	// This is the release's error, once released is closed.
	err error
}

// Lost returns a channel that is closed if a renewal is refused, or if none gets through in time.
func (l *Lease) Lost() <-chan struct{} { return l.lost }

// SetDuration sets how long the work took, which a later release reports to pools with adapt.
func (l *Lease) SetDuration(duration time.Duration) {
	l.durationMs.Store(uint32(min(max(duration.Milliseconds(), 1), math.MaxUint32)))
}

// ReleaseInBackground releases the lease, and reports the work's HTTP status to limits with count
// or adapt. The status 0 stands for none. Only the first release of a lease counts.
func (l *Lease) ReleaseInBackground(status int) {
	release := l.request
	release.Status, release.DurationMs = status, l.durationMs.Load()
	select {
	case l.message <- release:
	default:
	}
}

// Release is [Lease.ReleaseInBackground], but waits for Weir's answer. After an error, the client
// tries on.
func (l *Lease) Release(status int) error {
	if l.released == nil {
		return nil
	}
	l.ReleaseInBackground(status)
	select {
	case <-l.released:
		return l.err
	case <-time.After(l.leases.connection.Timeout):
		return fmt.Errorf("%w: it did not confirm the release in time", ErrUnavailable)
	}
}

// hold renews the lease and then releases it. So the release never overtakes a renewal in flight,
// which would take the place again.
func (l *Lease) hold() {
	release := l.keepRenewing()
	l.err = l.leases.release(release, l.Decision.FailedOpen)
	l.leases.held.Delete(l)
	close(l.released)
}

// keepRenewing returns the message that releases the lease, when it is released.
func (l *Lease) keepRenewing() request {
	length, renewedAt := l.Decision.LeaseLength.Duration(), time.Now()
	wait := length / 3
	if l.Decision.FailedOpen {
		wait = retryRenewal
	}
	for wait > 0 {
		select {
		case release := <-l.message:
			return release
		case <-time.After(wait):
		}
		sentAt := time.Now()
		renewal, err := l.leases.connection.send(l.leases.open, "renew", l.request)
		switch {
		case err == nil && renewal.Allowed:
			length, renewedAt = renewal.LeaseLength.Duration(), sentAt
			wait = length / 3
		case err != nil && (length == 0 || time.Since(renewedAt) < length):
			wait = min(wait, retryRenewal)
		default:
			close(l.lost)
			wait = 0
		}
	}
	return <-l.message
}

// leases has the leases of one connection, from their acquisition until Weir confirms their release.
type leases struct {
	connection *connection
	// The keys are of type *Lease.
	held sync.Map
	// This context ends when the client is closed.
	open   context.Context
	cancel context.CancelFunc
	// Each call that gets no answer adds a release, and those must not hold up the granted leases.
	unanswered, granted releaseQueue
}

func newLeases(connection *connection) *leases {
	open, cancel := context.WithCancel(context.Background())
	return &leases{connection: connection, open: open, cancel: cancel}
}

func (s *leases) acquire(ctx context.Context, call Call, patience time.Duration) (*Lease, error) {
	// The client makes the ID, so that it can release the lease even if no answer arrives.
	acquisition := call.forRetries(patience).request()
	acquisition.Lease = rand.Text()
	decision, err := retry(ctx, patience, func() (*Decision, error) {
		return s.connection.ask(ctx, "acquire", acquisition)
	})
	if err == nil {
		return s.newLease(acquisition, decision), nil
	}
	if errors.Is(err, ErrUnavailable) || ctx.Err() != nil {
		s.newLease(acquisition, &Decision{FailedOpen: true}).ReleaseInBackground(0)
	}
	return nil, err
}

func (s *leases) newLease(acquisition request, decision *Decision) *Lease {
	if !decision.ExpectsRelease && !decision.FailedOpen {
		return &Lease{Decision: decision}
	}
	lease := &Lease{
		Decision: decision,
		leases:   s,
		request:  request{Attributes: maps.Clone(acquisition.Attributes), Lease: acquisition.Lease},
		message:  make(chan request, 1),
		lost:     make(chan struct{}),
		released: make(chan struct{}),
	}
	s.held.Store(lease, nil)
	go lease.hold()
	return lease
}

// release sends a release, which waits in a queue if Weir is away.
func (s *leases) release(message request, isWeirAway bool) error {
	send := func() (*Decision, error) { return s.connection.send(s.open, "release", message) }
	if isWeirAway {
		return s.unanswered.send(s.open, send)
	}
	if _, err := send(); !errors.Is(err, ErrUnavailable) {
		return err
	}
	return s.granted.send(s.open, send)
}

// close releases every lease, and gives up on those that Weir does not confirm in time.
func (s *leases) close() {
	var releases sync.WaitGroup
	for lease := range s.held.Range {
		releases.Go(func() { _ = lease.(*Lease).Release(0) })
	}
	releases.Wait()
	s.cancel()
}

// releaseQueue has releases that wait while Weir is away. They take turns, to add little to its load.
type releaseQueue struct {
	waiting atomic.Int64
	turn    sync.Mutex
}

func (q *releaseQueue) send(ctx context.Context, attempt func() (*Decision, error)) error {
	defer q.waiting.Add(-1)
	if q.waiting.Add(1) > maxWaitingReleases {
		return fmt.Errorf("%w: too many releases are waiting for it", ErrUnavailable)
	}
	q.turn.Lock()
	defer q.turn.Unlock()
	_, err := retry(ctx, releasePatience, attempt)
	return err
}

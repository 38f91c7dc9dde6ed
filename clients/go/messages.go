package weir

import (
	"bytes"
	"crypto/rand"
	"strconv"
	"time"
)

// Attributes are names with their values. An empty value counts as missing.
type Attributes map[string]string

// Call is a call to ask Weir about: who makes it, and what it costs.
type Call struct {
	// Attributes find the call's client and limits. Weir trusts a "tenant", so verify it first.
	Attributes Attributes
	// Hits is how many requests the call counts as, such as new(uint64(5)). With nil it counts as
	// one, and with 0 it only asks whether one would pass.
	Hits *uint64
	// Meters says how much the call uses of each meter, such as "tokens".
	Meters map[string]uint64
	// DryRun makes a call that asks for something get its answer, but be charged nothing and take no place.
	DryRun bool
	// IdempotencyKey makes the same call be charged once, however often it is sent.
	IdempotencyKey string
}

// Limit is the state of one limit.
type Limit struct {
	Name string `json:"name"`
	// Kind is SLIDING_WINDOW, TOKEN_BUCKET, QUOTA, PACE, CONCURRENT or BALANCE.
	Kind string `json:"kind"`
	// Meter is empty for a limit on requests.
	Meter       string `json:"meter"`
	Description string `json:"description"`
	Size        uint64 `json:"size,string"`
	Used        uint64 `json:"used,string"`
	Remaining   uint64 `json:"remaining,string"`
	// ResetAfter is the time until nothing is used.
	ResetAfter Milliseconds `json:"resetAfterMs"`
	// Exceeded says that the limit has no room for this call. In shadow, that refuses nothing.
	Exceeded   bool          `json:"exceeded"`
	RetryAfter *Milliseconds `json:"retryAfterMs"`
	Shadow     bool          `json:"shadow"`
	Shared     bool          `json:"shared"`
	// Overage is how far the usage is above a soft limit. It is 0 for any other.
	Overage uint64 `json:"overage,string"`
	// Written is nil unless the limit's meter has a symbol or decimals.
	Written *WrittenAmounts `json:"written"`
}

// WrittenAmounts are a limit's amounts as people read them, such as "$12.50".
type WrittenAmounts struct {
	Symbol string `json:"symbol"`
	// Decimals is 6 where the numbers of the limit are millionths.
	Decimals  int    `json:"decimals"`
	Size      string `json:"size"`
	Used      string `json:"used"`
	Remaining string `json:"remaining"`
	Overage   string `json:"overage"`
}

// Usage is the state of a client's limits.
type Usage struct {
	Client string  `json:"client"`
	Tier   string  `json:"tier"`
	Limits []Limit `json:"limits"`
	// Degraded says that Redis was slow or away, so the replica went by its own share of the limits.
	Degraded bool `json:"degraded"`
}

// Decision is Weir's answer to a call, with every limit that the call met.
type Decision struct {
	Usage
	Allowed bool `json:"allowed"`
	// FailedOpen says that Weir gave no decision, and the client has allowed the call by itself.
	FailedOpen bool   `json:"failedOpen"`
	RefusedBy  string `json:"refusedBy"`
	// Detail is a sentence that explains a refusal.
	Detail string `json:"detail"`
	// RetryAfter is the time after which a refused call passes. It is nil if waiting will not help.
	RetryAfter *Milliseconds `json:"retryAfterMs"`
	// Delay is how long the call was held for its turn.
	Delay       Milliseconds `json:"delayMs"`
	Reservation string       `json:"reservation"`
	// LeaseLength is the time after which the lease ends unless it is renewed.
	LeaseLength    Milliseconds `json:"leaseMs"`
	ExpectsRelease bool         `json:"expectsRelease"`
	// Headers are the HTTP headers for the end client.
	Headers map[string]string `json:"headers"`
	// Problem is the body of a 429 for the end client, in application/problem+json.
	Problem string `json:"problem"`
}

// Milliseconds is a length of time in Weir's answers.
type Milliseconds int64

// Duration converts the time.
func (m Milliseconds) Duration() time.Duration { return time.Duration(m) * time.Millisecond }

// UnmarshalJSON reads a number, which Weir puts in quotes.
func (m *Milliseconds) UnmarshalJSON(text []byte) error {
	number, err := strconv.ParseInt(string(bytes.Trim(text, `"`)), 10, 64)
	*m = Milliseconds(number)
	return err
}

// request has the fields of every method. Empty ones are left out, since no method takes them all.
type request struct {
	Domain         string            `json:"domain"`
	Attributes     Attributes        `json:"attributes,omitempty"`
	Hits           *uint64           `json:"hits,omitempty"`
	Meters         map[string]uint64 `json:"meters,omitempty"`
	DryRun         bool              `json:"dryRun,omitempty"`
	IdempotencyKey string            `json:"idempotencyKey,omitempty"`
	Reservation    string            `json:"reservation,omitempty"`
	Lease          string            `json:"lease,omitempty"`
	Status         int               `json:"status,omitempty"`
	DurationMs     uint32            `json:"durationMs,omitempty"`
}

func (c Call) request() request {
	if c.Hits == nil {
		c.Hits = new(uint64(1))
	}
	return request{Attributes: c.Attributes, Hits: c.Hits, Meters: c.Meters, DryRun: c.DryRun, IdempotencyKey: c.IdempotencyKey}
}

// forRetries gives the call an idempotency key if it may be sent again.
func (c Call) forRetries(patience time.Duration) Call {
	if c.IdempotencyKey == "" && patience > 0 {
		c.IdempotencyKey = rand.Text()
	}
	return c
}

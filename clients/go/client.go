// Package weir is a client for Weir, the rate-limit decision service, with middleware for net/http.
// It uses only the standard library. Package weirgrpc has the interceptors for gRPC servers.
package weir

import (
	"context"
	"time"
)

// Client is a client for one domain of a Weir service. Make one, and share it among goroutines.
//
// A method that fails returns a [*RefusedError], an error that wraps [ErrUnavailable] or
// [ErrInvalid], or the error of a context that has ended. Only ErrUnavailable can fail open.
type Client struct {
	connection *connection
	leases     *leases
}

// NewClient makes a client for Weir's HTTP port, which is given like "http://127.0.0.1:8080". It
// connects on first use, and again after a failure.
func NewClient(url, domain string, options Options) (*Client, error) {
	connection, err := newConnection(url, domain, options)
	if err != nil {
		return nil, err
	}
	return &Client{connection, newLeases(connection)}, nil
}

// Must returns the result of [NewClient], and panics if that is an error.
func Must(client *Client, err error) *Client {
	if err != nil {
		panic(err)
	}
	return client
}

// Check asks whether the call may go on, and charges it if so.
func (c *Client) Check(ctx context.Context, call Call) (*Decision, error) {
	return c.connection.ask(ctx, "check", call.request())
}

// WaitUntilAllowed checks the call, and checks it again after each refusal's retry time. It returns
// the refusal at once if that time lies beyond patience. However often it asks, the call is charged
// once.
func (c *Client) WaitUntilAllowed(ctx context.Context, call Call, patience time.Duration) (*Decision, error) {
	call = call.forRetries(patience)
	return retry(ctx, patience, func() (*Decision, error) { return c.Check(ctx, call) })
}

// Reserve checks the call, and charges its meters as estimates. Pass the decision to [Client.Settle].
func (c *Client) Reserve(ctx context.Context, call Call) (*Decision, error) {
	return c.connection.ask(ctx, "reserve", call.request())
}

// Settle records the call's meters as what was really used, in place of the estimates of reserved.
// It does so even if ctx has ended, so that an end client that leaves early still pays.
func (c *Client) Settle(ctx context.Context, reserved *Decision, call Call) (*Decision, error) {
	settlement := call.request()
	settlement.Hits, settlement.Reservation = nil, reserved.Reservation
	return c.connection.send(context.WithoutCancel(ctx), "settle", settlement)
}

// Refund gives back what the call was charged. It does so even if ctx has ended.
func (c *Client) Refund(ctx context.Context, call Call) (*Decision, error) {
	return c.connection.send(context.WithoutCancel(ctx), "refund", call.request())
}

// Acquire checks the call and takes a lease under its concurrent limits. It waits up to patience
// for a free place. The lease outlives ctx, and is renewed until it is released.
func (c *Client) Acquire(ctx context.Context, call Call, patience time.Duration) (*Lease, error) {
	if call.DryRun {
		decision, err := c.WaitUntilAllowed(ctx, call, patience)
		if err != nil {
			return nil, err
		}
		return &Lease{Decision: decision}, nil
	}
	return c.leases.acquire(ctx, call, patience)
}

// Usage reads all the limits of whoever makes the call, and charges nothing.
func (c *Client) Usage(ctx context.Context, call Call) (*Usage, error) {
	answer, err := c.connection.send(ctx, "usage", request{Attributes: call.Attributes})
	if err != nil {
		return nil, err
	}
	return &answer.Usage, nil
}

// Close releases the leases that are still held, and closes the connections. It waits for Weir no
// longer than the timeout.
func (c *Client) Close() {
	c.leases.close()
	c.connection.transport.CloseIdleConnections()
}

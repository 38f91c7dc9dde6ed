package weir

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
)

const (
	maxConnections = 1024
	// Weir keeps an idle connection for twice as long, so it never closes one that is about to be used.
	idleTime = time.Minute
	// An end client must not be able to overload Weir with huge headers, and pass by failing open.
	maxRequestBytes        = 256 << 10
	secondsBetweenWarnings = 10
)

// Options are a client's settings. The zero value has the defaults.
type Options struct {
	// Timeout is how long a call waits for Weir, which is one second by default. Weir holds a paced
	// call no longer.
	Timeout time.Duration
	// FailOpen allows a call that asks for something if Weir gives no decision.
	FailOpen bool
	// Token is that of a service that was started with --caller-token.
	Token string
	// TLS has the authorities to trust and the certificate to show, for an https URL.
	TLS *tls.Config
	// Logger is told of failures, at most once in ten seconds. By default it is [slog.Default].
	Logger *slog.Logger
}

// connection is a pool of connections to Weir, with the settings that every request needs.
type connection struct {
	Options
	transport *http.Transport
	url       string
	domain    string
	header    http.Header
	warnedAt  atomic.Int64
}

func newConnection(address, domain string, options Options) (*connection, error) {
	options.Timeout = cmp.Or(options.Timeout, time.Second)
	token := strings.TrimSpace(options.Token)
	parsed, err := url.Parse(address)
	switch {
	case err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https":
		return nil, errors.New("write Weir's URL like http://127.0.0.1:8080")
	case options.TLS != nil && parsed.Scheme != "https":
		return nil, errors.New("TLS needs a URL that begins with https://")
	case strings.ContainsFunc(token, func(letter rune) bool { return letter < ' ' || letter > '~' }):
		return nil, errors.New("the token is not printable ASCII")
	case options.Timeout < time.Millisecond:
		return nil, errors.New("the timeout must be at least a millisecond")
	}

	header := http.Header{"Content-Type": {"application/json"}}
	header.Set("Weir-Timeout", fmt.Sprintf("%dms", options.Timeout.Milliseconds()))
	if token != "" {
		header.Set("Weir-Token", token)
	}
	transport := &http.Transport{
		// An attempt to connect outlives the request that began it, so it needs timeouts of its own.
		DialContext:         (&net.Dialer{Timeout: options.Timeout}).DialContext,
		TLSHandshakeTimeout: options.Timeout,
		TLSClientConfig:     options.TLS,
		MaxConnsPerHost:     maxConnections,
		MaxIdleConnsPerHost: maxConnections,
		IdleConnTimeout:     idleTime,
		DisableCompression:  true,
	}
	base := parsed.JoinPath("v1/").String()
	return &connection{Options: options, transport: transport, url: base, domain: domain, header: header}, nil
}

// ask sends a request that asks for something. A refusal becomes an error, and it may fail open.
func (c *connection) ask(ctx context.Context, method string, message request) (*Decision, error) {
	decision, err := c.send(ctx, method, message)
	switch {
	case c.FailOpen && errors.Is(err, ErrUnavailable):
		return &Decision{Allowed: true, FailedOpen: true}, nil
	case err == nil && !decision.Allowed:
		return nil, &RefusedError{decision}
	}
	return decision, err
}

// send returns Weir's answer as it is. It logs a failure, which may go unseen otherwise.
func (c *connection) send(ctx context.Context, method string, message request) (*Decision, error) {
	message.Domain = c.domain
	decision, err := c.post(ctx, method, message)
	if err == nil {
		return decision, nil
	}
	// An end client can end the context, so this must not count as a failure of Weir.
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	now, last := time.Now().Unix(), c.warnedAt.Load()
	if now-last >= secondsBetweenWarnings && c.warnedAt.CompareAndSwap(last, now) {
		cmp.Or(c.Logger, slog.Default()).WarnContext(ctx, err.Error())
	}
	return nil, err
}

func (c *connection) post(ctx context.Context, method string, message request) (*Decision, error) {
	body, err := json.Marshal(message)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	if len(body) > maxRequestBytes {
		return nil, fmt.Errorf("%w: it has more than %d bytes", ErrInvalid, maxRequestBytes)
	}
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url+method, bytes.NewReader(body))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	post.Header = c.header
	response, err := c.transport.RoundTrip(post)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return readAnswer(response.StatusCode, text)
}

func readAnswer(status int, text []byte) (*Decision, error) {
	if status == http.StatusOK || status == http.StatusTooManyRequests {
		var decision Decision
		if json.Unmarshal(text, &decision) != nil || decision.Limits == nil {
			return nil, fmt.Errorf("%w: an answer with status %d is not Weir's", ErrUnavailable, status)
		}
		return &decision, nil
	}
	kind := ErrUnavailable
	if status >= 400 && status < 500 && status != http.StatusRequestTimeout {
		kind = ErrInvalid
	}
	return nil, fmt.Errorf("%w: %.300s (status %d)", kind, bytes.TrimSpace(text), status)
}

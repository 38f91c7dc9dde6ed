package weir

import (
	"bufio"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"strings"
	"time"
)

// Middleware asks Weir before each request reaches next, and puts Weir's headers on the response.
//
// It answers a refusal with 429, and a call that Weir rejects as invalid with 500. If Weir gives no
// decision and the client fails closed, it answers 503.
//
// describe may be nil. It says what the app knows of a request, such as its verified tenant or its
// cost. Its attributes lie over those that the middleware reads from the request.
func (c *Client) Middleware(next http.Handler, describe func(*http.Request) Call) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var call Call
		if describe != nil {
			call = describe(r)
		}
		target := Target{RemoteAddress: r.RemoteAddr, Method: r.Method, Path: r.URL.EscapedPath(), Host: r.Host}
		lease, err := c.Acquire(r.Context(), call.ForRequest(target, r.Header.Get), 0)
		if err != nil {
			reject(w, err)
			return
		}
		setHeaders(w, lease.Decision)
		if lease.released == nil {
			next.ServeHTTP(w, r)
			return
		}

		recorder, admittedAt := &statusRecorder{ResponseWriter: w}, time.Now()
		defer func() {
			lease.SetDuration(time.Since(admittedAt))
			lease.ReleaseInBackground(recorder.status)
		}()
		next.ServeHTTP(recorder, r)
		// A handler that gives up on an end client that has left has not succeeded.
		if r.Context().Err() == nil {
			recorder.record(http.StatusOK)
		}
	})
}

// Target says where a request comes from, and what it is for.
type Target struct {
	// RemoteAddress may have a port.
	RemoteAddress string
	Method        string
	// Path has its escapes as the end client sent them.
	Path string
	Host string
}

// ForRequest adds the attributes that a gateway would send for a request, apart from those that the
// call has. It is for writing middleware. header returns the first value of a request's header.
func (c Call) ForRequest(target Target, header func(name string) string) Call {
	attributes := Attributes{"remote_address": target.RemoteAddress, "method": target.Method, "path": target.Path, "host": plainHost(target.Host)}
	add := func(name, from string) {
		if value := header(from); value != "" {
			attributes[name] = value
		}
	}
	add("cors_origin", "Origin")
	add("cors_preflight", "Access-Control-Request-Method")
	if _, hasKey := c.Attributes["api_key"]; !hasKey {
		// Weir ignores the letter case of a name, so this gives one attribute two values.
		add("API_KEY", "X-Api-Key")
		add("api_key", "Authorization")
	}
	maps.Copy(attributes, c.Attributes)
	c.Attributes = attributes
	return c
}

// plainHost reduces the spellings of a host to one, with no port, no final dot and no capital letters.
func plainHost(host string) string {
	if colon := strings.LastIndexByte(host, ':'); colon > strings.LastIndexByte(host, ']') {
		host = host[:colon]
	}
	return strings.ToLower(strings.TrimRight(host, "."))
}

func reject(w http.ResponseWriter, err error) {
	if refusal, isRefusal := errors.AsType[*RefusedError](err); isRefusal {
		setHeaders(w, refusal.Decision)
		w.Header().Set("Content-Type", "application/problem+json")
		w.WriteHeader(http.StatusTooManyRequests)
		_, _ = io.WriteString(w, refusal.Decision.Problem)
	} else if errors.Is(err, ErrInvalid) {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	} else {
		http.Error(w, "Rate limits cannot be checked now.", http.StatusServiceUnavailable)
	}
}

func setHeaders(w http.ResponseWriter, decision *Decision) {
	for name, value := range decision.Headers {
		w.Header().Set(name, value)
	}
}

// statusRecorder notes the status of a response. A handler can still flush it and hijack it.
type statusRecorder struct {
	http.ResponseWriter
	status int
}

func (s *statusRecorder) record(status int) {
	// Interim responses, such as 103 Early Hints, come before the real one.
	if s.status == 0 && (status >= http.StatusOK || status == http.StatusSwitchingProtocols) {
		s.status = status
	}
}

func (s *statusRecorder) WriteHeader(status int) {
	s.record(status)
	s.ResponseWriter.WriteHeader(status)
}

func (s *statusRecorder) Write(body []byte) (int, error) {
	s.record(http.StatusOK)
	return s.ResponseWriter.Write(body)
}

func (s *statusRecorder) FlushError() error {
	s.record(http.StatusOK)
	return http.NewResponseController(s.ResponseWriter).Flush()
}

func (s *statusRecorder) Flush() { _ = s.FlushError() }

func (s *statusRecorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	s.record(http.StatusSwitchingProtocols)
	return http.NewResponseController(s.ResponseWriter).Hijack()
}

func (s *statusRecorder) Unwrap() http.ResponseWriter { return s.ResponseWriter }

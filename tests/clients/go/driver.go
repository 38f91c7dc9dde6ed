// driver PORT: see tests/suite/clients/drivers.rs for what a driver does.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
	"time"

	"example.com/weir"
)

type step struct {
	Do   string
	Call struct {
		Attributes     weir.Attributes
		Hits           *uint64
		Meters         map[string]uint64
		DryRun         bool   `json:"dry_run"`
		IdempotencyKey string `json:"idempotency_key"`
	}
	Patience weir.Milliseconds `json:"patience_ms"`
	Status   int
	Duration *weir.Milliseconds `json:"duration_ms"`

	URL, Domain, Token string
	Timeout            weir.Milliseconds `json:"timeout_ms"`
	FailOpen           bool              `json:"fail_open"`
	TLS                *struct{ CA, Cert, Key string }
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func verified(r *http.Request) weir.Call {
	call := weir.Call{Attributes: weir.Attributes{}}
	for _, name := range []string{"tenant", "api_key"} {
		if value := r.Header.Get("verified-" + name); value != "" {
			call.Attributes[name] = value
		}
	}
	if hits, err := strconv.ParseUint(r.Header.Get("verified-hits"), 10, 64); err == nil {
		call.Hits = &hits
	}
	return call
}

func routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/status/{status}", func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(must(strconv.Atoi(r.PathValue("status"))))
		io.WriteString(w, "hello")
	})
	mux.HandleFunc("/throw", func(http.ResponseWriter, *http.Request) { panic("the handler fails on purpose") })
	mux.HandleFunc("/stream", func(w http.ResponseWriter, r *http.Request) {
		for ; r.Context().Err() == nil; time.Sleep(50 * time.Millisecond) {
			io.WriteString(w, "tick")
			w.(http.Flusher).Flush()
		}
	})
	mux.HandleFunc("/wait", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	return mux
}

type driver struct {
	client   *weir.Client
	app      http.Handler
	reserved *weir.Decision
	leases   []*weir.Lease
}

func (d *driver) connect(settings step) error {
	options := weir.Options{Timeout: settings.Timeout.Duration(), FailOpen: settings.FailOpen, Token: settings.Token}
	if files := settings.TLS; files != nil {
		identity := must(tls.LoadX509KeyPair(files.Cert, files.Key))
		options.TLS = &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{identity}}
		options.TLS.RootCAs.AppendCertsFromPEM(must(os.ReadFile(files.CA)))
	}
	client, err := weir.NewClient(settings.URL, settings.Domain, options)
	if err != nil {
		return err
	}
	if d.client != nil {
		d.client.Close()
	}
	d.client, d.app = client, client.Middleware(routes(), verified)
	return nil
}

func (d *driver) popLease() *weir.Lease {
	lease := d.leases[len(d.leases)-1]
	d.leases = d.leases[:len(d.leases)-1]
	return lease
}

func (d *driver) carryOut(ctx context.Context, s step) (decision *weir.Decision, err error) {
	call := weir.Call(s.Call)
	switch s.Do {
	case "connect":
		return nil, d.connect(s)
	case "check":
		return d.client.Check(ctx, call)
	case "wait":
		return d.client.WaitUntilAllowed(ctx, call, s.Patience.Duration())
	case "reserve":
		d.reserved, err = d.client.Reserve(ctx, call)
		return d.reserved, err
	case "settle":
		return d.client.Settle(ctx, d.reserved, call)
	case "refund":
		return d.client.Refund(ctx, call)
	case "usage":
		usage, err := d.client.Usage(ctx, call)
		if err != nil {
			return nil, err
		}
		return &weir.Decision{Usage: *usage}, nil
	case "acquire":
		lease, err := d.client.Acquire(ctx, call, s.Patience.Duration())
		if err != nil {
			return nil, err
		}
		d.leases = append(d.leases, lease)
		return lease.Decision, nil
	case "release":
		lease := d.popLease()
		if s.Duration != nil {
			lease.SetDuration(s.Duration.Duration())
		}
		return nil, lease.Release(s.Status)
	case "drop":
		d.popLease().ReleaseInBackground(0)
	case "lost":
		<-d.leases[len(d.leases)-1].Lost()
	default:
		panic(s.Do)
	}
	return nil, nil
}

func summary(decision *weir.Decision, err error) map[string]any {
	result := map[string]any{}
	if err != nil {
		result["error"], result["message"] = "settings", err.Error()
	}
	if refusal, isRefusal := errors.AsType[*weir.RefusedError](err); isRefusal {
		result["error"], decision = "refused", refusal.Decision
	} else if errors.Is(err, weir.ErrUnavailable) {
		result["error"] = "unavailable"
	} else if errors.Is(err, weir.ErrInvalid) {
		result["error"] = "invalid"
	}
	if decision != nil {
		used := map[string]uint64{}
		for _, limit := range decision.Limits {
			used[limit.Name] = limit.Used
		}
		result["client"], result["used"] = decision.Client, used
		result["allowed"], result["failed_open"] = decision.Allowed, decision.FailedOpen
		result["refused_by"], result["retry_after_ms"] = decision.RefusedBy, decision.RetryAfter
		result["headers"], result["problem"] = decision.Headers, decision.Problem
	}
	return result
}

func (d *driver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/step" {
		d.app.ServeHTTP(w, r)
		return
	}
	var s step
	if err := json.NewDecoder(r.Body).Decode(&s); err != nil {
		panic(err)
	}
	w.Write(must(json.Marshal(summary(d.carryOut(r.Context(), s)))))
}

func main() {
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[1], &driver{}))
}

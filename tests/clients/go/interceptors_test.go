// These tests put the interceptors before a gRPC server. tests/suite/clients/packages.rs starts Weir for them.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/weir"
	"example.com/weir/weirgrpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// service refuses the name "secret", gives up on "cancelled", and keeps a stream open until its client leaves.
type service struct {
	health.UnimplementedHealthServer
}

func (service) Check(_ context.Context, request *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	if request.Service == "secret" {
		return nil, status.Error(codes.Unauthenticated, "wrong guess")
	}
	if request.Service == "cancelled" {
		return nil, context.Canceled
	}
	return &health.HealthCheckResponse{}, nil
}

func (service) Watch(_ *health.HealthCheckRequest, stream health.Health_WatchServer) error {
	err := stream.Send(&health.HealthCheckResponse{})
	<-stream.Context().Done()
	return err
}

func clientOf(domain string) *weir.Client {
	return weir.Must(weir.NewClient(os.Getenv("WEIR_URL"), domain, weir.Options{Timeout: 20 * time.Second, FailOpen: true}))
}

func callOf(t *testing.T) weir.Call {
	return weir.Call{Attributes: weir.Attributes{"tenant": t.Name()}}
}

// untilUsed waits until the test's tenant has used this much, which is written like "hour=1 jobs=0".
func untilUsed(t *testing.T, domain, wanted string) {
	t.Helper()
	client := clientOf(domain)
	for started := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		var used []string
		for _, limit := range must(client.Usage(t.Context(), callOf(t))).Limits {
			used = append(used, fmt.Sprint(limit.Name, "=", limit.Used))
		}
		slices.Sort(used)
		if got := strings.Join(used, " "); got == wanted || time.Since(started) > 30*time.Second {
			expect(t, got, wanted)
			return
		}
	}
}

func serve(t *testing.T, client *weir.Client) health.HealthClient {
	describe := func(context.Context, string) weir.Call { return callOf(t) }
	server := grpc.NewServer(
		grpc.UnaryInterceptor(weirgrpc.UnaryServerInterceptor(client, describe)),
		grpc.StreamInterceptor(weirgrpc.StreamServerInterceptor(client, describe)),
	)
	health.RegisterHealthServer(server, service{})
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go server.Serve(listener)
	t.Cleanup(server.Stop)
	return health.NewHealthClient(dial(t, listener.Addr().String()))
}

func TestOnlyFailedCallsCountAndARefusalIsResourceExhausted(t *testing.T) {
	app := serve(t, clientOf("guesses"))
	var headers metadata.MD
	ctx := t.Context()
	must(app.Check(ctx, &health.HealthCheckRequest{}, grpc.Header(&headers)))
	expect(t, headers.Get("X-RateLimit-Limit")[0], "1")
	untilUsed(t, "guesses", "guesses=0")

	_, err := app.Check(ctx, &health.HealthCheckRequest{Service: "secret"})
	expect(t, status.Code(err), codes.Unauthenticated)
	_, err = app.Check(ctx, &health.HealthCheckRequest{}, grpc.Header(&headers))
	expect(t, status.Code(err), codes.ResourceExhausted)
	expect(t, strings.HasPrefix(status.Convert(err).Message(), "The limit 'guesses'"), true)
	expect(t, len(headers.Get("Retry-After")), 1)
}

func TestAHandlerThatReturnsItsContextsErrorKeepsTheHit(t *testing.T) {
	client := clientOf("guesses")
	_, err := serve(t, client).Check(t.Context(), &health.HealthCheckRequest{Service: "cancelled"})
	expect(t, status.Code(err), codes.Canceled)
	// This waits for the release.
	client.Close()
	untilUsed(t, "guesses", "guesses=1")
}

func TestAStreamHoldsItsLeaseUntilItsClientLeaves(t *testing.T) {
	ctx, leave := context.WithCancel(t.Context())
	must(must(serve(t, clientOf("api")).Watch(ctx, &health.HealthCheckRequest{})).Recv())
	untilUsed(t, "api", "hour=1 jobs=1")
	leave()
	untilUsed(t, "api", "hour=1 jobs=0")
}

func TestAPoolThatAdaptsIsToldHowLongAStreamTook(t *testing.T) {
	releases := make(chan []byte, 1)
	toWeir := httputil.NewSingleHostReverseProxy(must(url.Parse(os.Getenv("WEIR_URL"))))
	relay := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := must(io.ReadAll(r.Body))
		r.Body = io.NopCloser(bytes.NewReader(body))
		toWeir.ServeHTTP(w, r)
		if r.URL.Path == "/v1/release" {
			releases <- body
		}
	}))
	defer relay.Close()

	client := weir.Must(weir.NewClient(relay.URL, "adapting", weir.Options{Timeout: 20 * time.Second}))
	ctx, leave := context.WithCancel(t.Context())
	must(must(serve(t, client).Watch(ctx, &health.HealthCheckRequest{})).Recv())
	time.Sleep(50 * time.Millisecond)
	leave()
	select {
	case body := <-releases:
		var release struct{ DurationMs int }
		expect(t, json.Unmarshal(body, &release), nil)
		expect(t, release.DurationMs >= 50, true)
	case <-time.After(30 * time.Second):
		t.Fatal("no release was sent")
	}
}

func TestAMistakeIsInternalAndAnOutageIsUnavailable(t *testing.T) {
	_, err := serve(t, clientOf("shpo")).Check(t.Context(), &health.HealthCheckRequest{})
	expect(t, status.Code(err), codes.Internal)
	stopped := weir.Must(weir.NewClient(os.Getenv("STOPPED_WEIR_URL"), "api", weir.Options{}))
	_, err = serve(t, stopped).Check(t.Context(), &health.HealthCheckRequest{})
	expect(t, status.Code(err), codes.Unavailable)
}

func TestAContextThatHasEndedDoesNotFailOpenButStillSettles(t *testing.T) {
	client, call := clientOf("tokens"), callOf(t)
	call.Meters = map[string]uint64{"tokens": 7}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := client.Check(ctx, call)
	expect(t, err, context.Canceled)
	must(client.Settle(ctx, &weir.Decision{}, call))
	untilUsed(t, "tokens", "tokens=7")
}

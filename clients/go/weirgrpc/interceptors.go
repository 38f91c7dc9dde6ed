// Package weirgrpc has interceptors that ask Weir before each call reaches a gRPC server's handler.
//
// To Weir, a call is a POST to the method's full name, such as /shop.v1.Orders/Create. A refusal
// becomes ResourceExhausted, and a call that Weir rejects as invalid becomes Internal. If Weir gives
// no decision and the client fails closed, the end client gets Unavailable. Weir's headers go into
// the response's metadata.
package weirgrpc

import (
	"context"
	"errors"
	"net/http"
	"time"

	"example.com/weir"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

// Describe says what the app knows of a call, such as its verified tenant or its cost. Its
// attributes lie over those that the interceptor reads from the call.
type Describe func(ctx context.Context, method string) weir.Call

// UnaryServerInterceptor limits unary calls. describe may be nil.
func UnaryServerInterceptor(client *weir.Client, describe Describe) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (response any, err error) {
		err = limit(ctx, client, describe, info.FullMethod, func() (err error) {
			response, err = handler(ctx, request)
			return err
		})
		return response, err
	}
}

// StreamServerInterceptor limits streams. Each counts as one request, and holds its lease until it
// ends. describe may be nil.
func StreamServerInterceptor(client *weir.Client, describe Describe) grpc.StreamServerInterceptor {
	return func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		return limit(stream.Context(), client, describe, info.FullMethod, func() error { return handler(server, stream) })
	}
}

func limit(ctx context.Context, client *weir.Client, describe Describe, method string, handle func() error) error {
	var call weir.Call
	if describe != nil {
		call = describe(ctx, method)
	}
	header := func(name string) string {
		return append(metadata.ValueFromIncomingContext(ctx, name), "")[0]
	}
	target := weir.Target{Method: http.MethodPost, Path: method, Host: header(":authority")}
	if from, isKnown := peer.FromContext(ctx); isKnown {
		target.RemoteAddress = from.Addr.String()
	}
	lease, err := client.Acquire(ctx, call.ForRequest(target, header), 0)
	if err != nil {
		return rejection(ctx, err)
	}
	setHeaders(ctx, lease.Decision)

	reported, admittedAt := 0, time.Now()
	defer func() {
		lease.SetDuration(time.Since(admittedAt))
		lease.ReleaseInBackground(reported)
	}()
	err = handle()
	reported = httpStatuses[codeOf(err)]
	return err
}

// codeOf returns the code that the server sends for a handler's error, which may be a context's.
func codeOf(err error) codes.Code {
	if known, isStatus := status.FromError(err); isStatus {
		return known.Code()
	}
	return status.FromContextError(err).Code()
}

func rejection(ctx context.Context, err error) error {
	if refusal, isRefusal := errors.AsType[*weir.RefusedError](err); isRefusal {
		setHeaders(ctx, refusal.Decision)
		return status.Error(codes.ResourceExhausted, err.Error())
	}
	switch {
	case errors.Is(err, weir.ErrInvalid):
		return status.Error(codes.Internal, err.Error())
	case errors.Is(err, weir.ErrUnavailable):
		return status.Error(codes.Unavailable, "Rate limits cannot be checked now.")
	}
	return status.FromContextError(err).Err()
}

func setHeaders(ctx context.Context, decision *weir.Decision) {
	// This fails only if an earlier interceptor has sent the headers, or if the end client has left.
	_ = grpc.SetHeader(ctx, metadata.New(decision.Headers))
}

// httpStatuses has the status that is reported for each code, as google.rpc.Code maps them. An end
// client can bring Canceled and DeadlineExceeded about, so they report none, and keep their hit.
var httpStatuses = map[codes.Code]int{
	codes.OK:                 http.StatusOK,
	codes.Unknown:            http.StatusInternalServerError,
	codes.InvalidArgument:    http.StatusBadRequest,
	codes.NotFound:           http.StatusNotFound,
	codes.AlreadyExists:      http.StatusConflict,
	codes.PermissionDenied:   http.StatusForbidden,
	codes.ResourceExhausted:  http.StatusTooManyRequests,
	codes.FailedPrecondition: http.StatusBadRequest,
	codes.Aborted:            http.StatusConflict,
	codes.OutOfRange:         http.StatusBadRequest,
	codes.Unimplemented:      http.StatusNotImplemented,
	codes.Internal:           http.StatusInternalServerError,
	codes.Unavailable:        http.StatusServiceUnavailable,
	codes.DataLoss:           http.StatusInternalServerError,
	codes.Unauthenticated:    http.StatusUnauthorized,
}

// These tests have grpc-go call Weir's own gRPC port. tests/suite/clients/packages.rs starts Weir for them.
package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	reflection "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
)

// limiter calls weir.v1.Limiter with the messages that Weir's reflection describes.
type limiter struct {
	connection *grpc.ClientConn
	messages   protoreflect.MessageDescriptors
}

func dial(t *testing.T, address string) *grpc.ClientConn {
	connection := must(grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials())))
	t.Cleanup(func() { connection.Close() })
	return connection
}

func newLimiter(t *testing.T) limiter {
	connection := dial(t, os.Getenv("WEIR_GRPC"))
	stream := must(reflection.NewServerReflectionClient(connection).ServerReflectionInfo(t.Context()))
	symbol := &reflection.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: "weir.v1.Limiter"}
	expect(t, stream.Send(&reflection.ServerReflectionRequest{MessageRequest: symbol}), nil)
	var file descriptorpb.FileDescriptorProto
	expect(t, proto.Unmarshal(must(stream.Recv()).GetFileDescriptorResponse().FileDescriptorProto[0], &file), nil)
	expect(t, file.Options.GetGoPackage(), "example.com/weir/weirv1")
	return limiter{connection, must(protodesc.NewFile(&file, nil)).Messages()}
}

// check returns a field of the decision, or the error's status.
func (l limiter) check(ctx context.Context, domain, tenant string, field protoreflect.Name) string {
	request := dynamicpb.NewMessage(l.messages.ByName("CheckRequest"))
	text := fmt.Appendf(nil, `{"domain": %q, "attributes": {"tenant": "%s"}}`, domain, tenant)
	if err := protojson.Unmarshal(text, request); err != nil {
		panic(err)
	}
	decision := dynamicpb.NewMessage(l.messages.ByName("Decision"))
	if err := l.connection.Invoke(ctx, "/weir.v1.Limiter/Check", request, decision); err != nil {
		return fmt.Sprint(status.Code(err), ": ", status.Convert(err).Message())
	}
	return decision.Get(decision.Descriptor().Fields().ByName(field)).String()
}

func expect[T comparable](t *testing.T, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Fatalf("got %v, wanted %v", got, wanted)
	}
}

func TestAnErrorKeepsItsCodeAndItsMessage(t *testing.T) {
	weir := newLimiter(t)
	expect(t, weir.check(t.Context(), "api", t.Name(), "allowed"), "true")
	expect(t, weir.check(t.Context(), "shpo", "a", "allowed"), "NotFound: no policy has this domain")
	expect(t, weir.check(t.Context(), "", "a", "allowed"), "InvalidArgument: `domain` must not be empty")
}

func TestARequestMayBeLargerThanTheWindows(t *testing.T) {
	weir, tenant := newLimiter(t), strings.Repeat("x", 1<<20)
	expect(t, weir.check(t.Context(), "api", tenant, "allowed"), "true")
	tooLarge := weir.check(t.Context(), "api", strings.Repeat(tenant, 5), "client")
	expect(t, strings.Split(tooLarge, ":")[0], codes.OutOfRange.String())
	expect(t, weir.check(t.Context(), "api", t.Name(), "allowed"), "true")
}

func TestWeirRefusesAPacedCallWhoseTurnIsPastItsDeadline(t *testing.T) {
	weir := newLimiter(t)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	expect(t, weir.check(ctx, "paced", t.Name(), "allowed"), "true")
	expect(t, weir.check(ctx, "paced", t.Name(), "refused_by"), "turns")
}

func TestACancelledCallGivesItsTurnBack(t *testing.T) {
	weir := newLimiter(t)
	expect(t, weir.check(t.Context(), "paced", t.Name(), "allowed"), "true")
	ctx, cancel := context.WithCancel(t.Context())
	answer := make(chan string)
	go func() { answer <- weir.check(ctx, "paced", t.Name(), "allowed") }()
	untilUsed(t, "paced", "turns=2")
	cancel()
	expect(t, <-answer, "Canceled: context canceled")
	untilUsed(t, "paced", "turns=1")
}

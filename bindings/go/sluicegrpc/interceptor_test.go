package sluicegrpc_test

import (
	"context"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	h "sluicegate/internal/harness"
	"sluicegate/sluicegrpc"
)

const rules = `attributes: {user: {header: X-User}}
rules:
  - {name: calls, match: {path: /grpc.health.v1.Health/Check, ip: 127.0.0.1, user: ann}, limit: 1/day}
  - {name: bank, match: {user: bob}, breaker: {error_ratio: 50%, min_calls: 2, open_for: 1h}}
  - {name: pin, match: {user: cat}, limit: 2/day, count: errors}
  - {name: streams, match: {path: /grpc.health.v1.Health/Watch}, algorithm: concurrency, limit: 1, hold: 1h}`

type service struct {
	health.UnimplementedHealthServer
}

func (service) Check(_ context.Context, request *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	code := map[string]codes.Code{"missing": codes.NotFound, "broken": codes.Internal}[request.Service]
	return &health.HealthCheckResponse{}, status.Error(code, "")
}

func (service) Watch(_ *health.HealthCheckRequest, stream health.Health_WatchServer) error {
	err := stream.Send(&health.HealthCheckResponse{})
	<-stream.Context().Done()
	return err
}

func TestInterceptors(t *testing.T) {
	node := h.Node(t, rules)
	gate, listener := h.Dial(t, node.Address), h.Must(net.Listen("tcp", "127.0.0.1:0"))
	server := grpc.NewServer(
		grpc.UnaryInterceptor(sluicegrpc.UnaryServerInterceptor(gate)),
		grpc.StreamInterceptor(sluicegrpc.StreamServerInterceptor(gate)),
	)
	health.RegisterHealthServer(server, service{})
	go server.Serve(listener)
	defer server.Stop()
	conn := h.Must(grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer conn.Close()
	client := health.NewHealthClient(conn)

	var header, trailer metadata.MD
	call := func(name string, users ...string) codes.Code {
		ctx := metadata.NewOutgoingContext(t.Context(), metadata.MD{"x-user": users})
		_, err := client.Check(ctx, &health.HealthCheckRequest{Service: name}, grpc.Header(&header), grpc.Trailer(&trailer))
		return status.Code(err)
	}
	h.Equal(t, call("", "ann"), codes.OK)
	h.Equal(t, header.Get("x-ratelimit-remaining")[0], "0")
	h.Equal(t, call("", "ann"), codes.ResourceExhausted)
	h.Equal(t, len(trailer.Get("grpc-retry-pushback-ms")[0]), len("86400000"))
	h.Equal(t, call("", "ann", "bob"), codes.InvalidArgument)

	h.Equal(t, call("missing", "bob"), codes.NotFound)
	h.Equal(t, call("missing", "bob"), codes.NotFound)
	h.Equal(t, call("broken", "bob"), codes.Internal)
	h.Equal(t, call("broken", "bob"), codes.Internal)
	h.Equal(t, call("", "bob"), codes.ResourceExhausted)

	for range 3 {
		h.Equal(t, call("", "cat"), codes.OK)
	}
	h.Equal(t, call("missing", "cat"), codes.NotFound)
	h.Equal(t, call("broken", "cat"), codes.Internal)
	h.Equal(t, call("", "cat"), codes.ResourceExhausted)

	watch := func(ctx context.Context) codes.Code {
		_, err := h.Must(client.Watch(ctx, &health.HealthCheckRequest{})).Recv()
		return status.Code(err)
	}
	first, cancel := context.WithCancel(t.Context())
	h.Equal(t, watch(first), codes.OK)
	h.Equal(t, watch(t.Context()), codes.ResourceExhausted)
	cancel()
	h.Eventually(t, "the stream's slot is free", func() bool { return watch(t.Context()) == codes.OK })

	node.Kill()
	h.Equal(t, call(""), codes.Unavailable)
}

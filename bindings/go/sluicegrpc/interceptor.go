// Package sluicegrpc limits a gRPC server's calls. Rules see the method POST, the path
// /package.Service/Method, and metadata as headers.
package sluicegrpc

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"sluicegate"
)

// UnaryServerInterceptor checks each call, and refuses a denied one with RESOURCE_EXHAUSTED.
func UnaryServerInterceptor(gate *sluicegate.Client) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		var response any
		err := intercept(ctx, gate, info.FullMethod, func() (err error) {
			response, err = handler(ctx, request)
			return err
		})
		return response, err
	}
}

// StreamServerInterceptor checks each stream once, when it opens. Its ticket lasts as long as it does.
func StreamServerInterceptor(gate *sluicegate.Client) grpc.StreamServerInterceptor {
	return func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		return intercept(stream.Context(), gate, info.FullMethod, func() error { return handler(server, stream) })
	}
}

func intercept(ctx context.Context, gate *sluicegate.Client, method string, serve func() error) error {
	response := gate.CheckHead(ctx, head(ctx, method))
	quota := metadata.MD{}
	for name, values := range response.Header {
		if name != "Content-Type" {
			quota.Set(name, values...)
		}
	}
	if !response.Decision.Allowed {
		return refuse(ctx, response, quota)
	}
	// Setting metadata fails only on a call that has ended.
	_ = grpc.SetHeader(ctx, quota)
	var err error
	if cause := response.Decision.Run(ctx, func() (sluicegate.Outcome, time.Duration) {
		err = serve()
		return outcome(ctx, err), 0
	}); cause != nil {
		return status.FromContextError(cause).Err()
	}
	return err
}

func head(ctx context.Context, method string) sluicegate.Head {
	head := sluicegate.Head{Method: http.MethodPost, Target: method, Header: http.Header{}}
	incoming, _ := metadata.FromIncomingContext(ctx)
	for name, values := range incoming {
		if name == ":authority" {
			head.Host = strings.Join(values, ",")
		} else {
			head.Header[http.CanonicalHeaderKey(name)] = values
		}
	}
	if caller, isKnown := peer.FromContext(ctx); isKnown {
		head.Peer = caller.Addr.String()
	}
	return head
}

// refuse sends trailers alone, since a client retries only a call that has had no headers.
func refuse(ctx context.Context, response sluicegate.Response, trailer metadata.MD) error {
	if response.Status == http.StatusBadRequest {
		return status.Error(codes.InvalidArgument, string(response.Body))
	}
	// Clients with a retry policy obey this; below zero it tells them not to retry.
	pushback := response.Decision.RetryAfter.Milliseconds()
	if response.Decision.RetryAfter == sluicegate.Never {
		pushback = -1
	}
	trailer.Set("grpc-retry-pushback-ms", strconv.FormatInt(pushback, 10))
	_ = grpc.SetTrailer(ctx, trailer)
	code := codes.ResourceExhausted
	if response.Status == http.StatusServiceUnavailable {
		code = codes.Unavailable
	}
	return status.Error(code, (&sluicegate.DeniedError{Decision: response.Decision}).Error())
}

func outcome(ctx context.Context, err error) sluicegate.Outcome {
	if err != nil && ctx.Err() == context.Canceled {
		return sluicegate.Abandoned
	}
	return sluicegate.GRPCStatus(uint32(status.Code(err)))
}

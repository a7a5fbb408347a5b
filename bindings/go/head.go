package sluicegate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// A Head is the part of an HTTP or gRPC request that the rules read attributes from.
type Head struct {
	// Target is the path and query, not yet percent-decoded.
	Method, Target, Host string
	// Peer is the address of the connection's other end. Anything else stands for a Unix socket.
	Peer   string
	Header http.Header
}

// A Response is what the sender of a [Head] is told.
type Response struct {
	// Status is 200 if the request may be served, and else 400, 429 or 503.
	Status int
	// Header is added to the response in either case.
	Header http.Header
	// Body is the JSON to refuse the request with.
	Body []byte
	// Decision has only Allowed, Wait and Ticket if the server allowed the request.
	Decision Decision
}

type knownKey struct{}

// WithAttributes gives the middleware and interceptors what an earlier handler knows, such as the
// authenticated user. It outranks what is read from the request.
func WithAttributes(ctx context.Context, attributes Attributes) context.Context {
	merged := known(ctx)
	merged.Attributes = Attributes{}
	maps.Copy(merged.Attributes, known(ctx).Attributes)
	maps.Copy(merged.Attributes, attributes)
	return context.WithValue(ctx, knownKey{}, merged)
}

// WithCost has the middleware and interceptors charge this in place of 1.
func WithCost(ctx context.Context, cost uint64) context.Context {
	return context.WithValue(ctx, knownKey{}, request{Attributes: known(ctx).Attributes, Cost: cost})
}

func known(ctx context.Context) request {
	if given, isSet := ctx.Value(knownKey{}).(request); isSet {
		return given
	}
	return request{Cost: 1}
}

// CheckHead is for writing middleware: the server reads the attributes that its rules name from
// head. If the status is 200, serve the request inside [Decision.Run].
func (c *Client) CheckHead(ctx context.Context, head Head) Response {
	given := known(ctx)
	words := []string{
		"SG.HTTP", strconv.FormatUint(given.Cost, 10),
		head.Method, head.Target, head.Host, c.clientAddress(head).String(), headerLines(head.Header),
	}
	for name, value := range given.Attributes {
		words = append(words, name, value)
	}
	answer, from, err := c.send(ctx, command{words: words, findTicket: headTicket})
	switch {
	case errors.Is(err, ErrInvalidRequest):
		return refusal(http.StatusBadRequest, err)
	case errors.Is(err, ErrUnavailable) && c.options.onFailure == Allow:
		return Response{Status: http.StatusOK, Decision: Allow.decision()}
	case err != nil:
		return refusal(http.StatusServiceUnavailable, err)
	case len(answer.items) != headReplyItems:
		return refusal(http.StatusServiceUnavailable, fmt.Errorf("%w: the reply is malformed", ErrUnavailable))
	}

	response := Response{Status: int(answer.items[0].number), Header: http.Header{}, Body: answer.items[3].text}
	for pair := range slices.Chunk(answer.items[4].items, 2) {
		response.Header.Set(string(pair[0].text), string(pair[len(pair)-1].text))
	}
	wire := wireDecision{Allowed: true, WaitMs: answer.items[1].number}
	if response.Status != http.StatusOK {
		// A body that is no decision leaves one that is not allowed.
		wire, _ = parseDecision(response.Body)
		response.Header.Set("Content-Type", "application/json")
	}
	response.Decision = wire.with(c.ticket(headTicket(answer), from))
	return response
}

// The reply to SG.HTTP is [status, wait_ms, ticket, body, [header, value, …]].
const headReplyItems = 5

func headTicket(answer reply) string {
	if len(answer.items) != headReplyItems {
		return ""
	}
	return string(answer.items[2].text)
}

func refusal(status int, cause error) Response {
	body, _ := json.Marshal(map[string]string{"error": cause.Error()})
	response := Response{Status: status, Header: http.Header{"Content-Type": {"application/json"}}, Body: body}
	if status == http.StatusServiceUnavailable {
		response.Decision = Deny.decision()
		response.Header.Set("Retry-After", "1")
	}
	return response
}

func headerLines(header http.Header) string {
	var lines []byte
	for name, values := range header {
		for _, value := range values {
			// A line end in a value would start a header of its own.
			lines = append(append(lines, name...), ':')
			lines = append(append(lines, strings.ReplaceAll(value, "\n", " ")...), '\n')
		}
	}
	return string(lines)
}

// clientAddress reads X-Forwarded-For from the right for as long as its writer is a trusted proxy,
// so that what the client wrote there is never reached.
func (c *Client) clientAddress(head Head) netip.Addr {
	client := parseAddress(head.Peer)
	if !client.IsValid() {
		client = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	hops := strings.Split(strings.Join(head.Header.Values("X-Forwarded-For"), ","), ",")
	for _, hop := range slices.Backward(hops) {
		isTrusted := slices.ContainsFunc(c.options.trustedProxies, func(p netip.Prefix) bool { return p.Contains(client) })
		behind := parseAddress(strings.TrimSpace(hop))
		if !isTrusted || !behind.IsValid() {
			break
		}
		client = behind
	}
	return client
}

// parseAddress takes an address with or without a port.
func parseAddress(text string) netip.Addr {
	withPort, err := netip.ParseAddrPort(text)
	address := withPort.Addr()
	if err != nil {
		address, _ = netip.ParseAddr(strings.Trim(text, "[]"))
	}
	return address.Unmap().WithZone("")
}

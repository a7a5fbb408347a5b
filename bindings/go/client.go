// Package sluicegate asks a sluicegate sidecar or token servers whether a request may go ahead.
//
//	gate, err := sluicegate.Dial("127.0.0.1:7401")
//	decision, err := gate.Check(ctx, sluicegate.Attributes{"merchant": m})
//	if !decision.Allowed { … }
//
// A denial is an answer, not an error. When no server answers in time, [WithOnFailure] decides.
package sluicegate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"
)

// Version is that of the server that this package was released with.
const Version = "0.2.0"

// The errors that calls wrap, for [errors.Is].
var (
	// ErrInvalidRequest means that the request is malformed or past a limit.
	ErrInvalidRequest = errors.New("sluicegate: invalid request")
	// ErrConflict means that the id was used for another request, or settled at another cost.
	ErrConflict = errors.New("sluicegate: conflict")
	// ErrUnknownID means that no admitted request has this id.
	ErrUnknownID = errors.New("sluicegate: unknown id")
	// ErrUnavailable means that no server answered, or that its store did not.
	ErrUnavailable = errors.New("sluicegate: unavailable")
	// ErrUnauthorized means that a server wants a token, or another one.
	ErrUnauthorized = errors.New("sluicegate: unauthorized")
	// ErrClosed means that the client has been closed.
	ErrClosed = errors.New("sluicegate: the client is closed")
)

// A Client is safe for concurrent use. It keeps one connection to each server, on which the calls
// of all goroutines are pipelined.
type Client struct {
	options options
	servers []*server
	open    context.Context
	close   context.CancelFunc
	running sync.WaitGroup
}

// Dial connects to "host:port" or "unix:/path", or to several with commas between them. Calls go to
// the first that is answering.
//
// It waits up to a second for the connections. A server that is not up yet is no error, since it is
// tried again until [Client.Close]; one that refuses the token is [ErrUnauthorized].
func Dial(address string, opts ...Option) (*Client, error) {
	c := &Client{options: defaultOptions()}
	for _, apply := range opts {
		apply(&c.options)
	}
	if c.options.timeout <= 0 {
		return nil, fmt.Errorf("sluicegate: the timeout must be above zero, not %v", c.options.timeout)
	}
	for one := range strings.SplitSeq(address, ",") {
		s, err := newServer(strings.TrimSpace(one), &c.options)
		if err != nil {
			return nil, err
		}
		c.servers = append(c.servers, s)
	}
	c.open, c.close = context.WithCancel(context.Background())
	tried := make(chan error, len(c.servers))
	for _, s := range c.servers {
		c.running.Go(func() { s.keepConnected(c.open, tried) })
	}
	for range c.servers {
		if err := <-tried; errors.Is(err, ErrUnauthorized) {
			return nil, errors.Join(err, c.Close())
		}
	}
	return c, nil
}

// Close drops the connections. Calls in flight and later ones fail with [ErrClosed].
func (c *Client) Close() error {
	c.close()
	c.running.Wait()
	return nil
}

// Check decides a request, and charges it if it is allowed. The caller then waits for
// [Decision.Wait], and ends [Decision.Ticket]; [Client.Do] does both.
//
// The error is [ErrInvalidRequest], [ErrConflict], [ErrClosed] or the context's, and comes with a
// decision that is not allowed. A check that is given up may still be charged.
func (c *Client) Check(ctx context.Context, attributes Attributes, opts ...CheckOption) (Decision, error) {
	body := newRequest(attributes, opts)
	// JSON would replace the bad bytes, and so merge different keys.
	isText := utf8.ValidString(body.ID)
	for name, value := range attributes {
		isText = isText && utf8.ValidString(name) && utf8.ValidString(value)
	}
	if !isText {
		return Decision{}, fmt.Errorf("%w: attributes and ids must be UTF-8", ErrInvalidRequest)
	}
	encoded, err := json.Marshal(body)
	if err != nil {
		return Decision{}, err
	}
	answer, from, err := c.send(ctx, command{
		words:        []string{"SG.ASK", string(encoded)},
		isRepeatable: body.ID != "",
		findTicket: func(late reply) string {
			decision, _ := parseDecision(late.text)
			return decision.Ticket
		},
	})
	if errors.Is(err, ErrUnavailable) {
		return c.options.onFailure.decision(), nil
	} else if err != nil {
		return Decision{}, err
	}
	decision, err := parseDecision(answer.text)
	return decision.with(c.ticket(decision.Ticket, from)), err
}

// Do runs work if the request is allowed, after its wait in a leaky bucket, and ends its ticket: as
// [Failed] if work returns an error or panics, and else as [Unstated], since a wrong PIN need not be an
// error. [Decision.Run] lets the work state its outcome. A denial is a [*DeniedError].
func (c *Client) Do(ctx context.Context, attributes Attributes, work func() error, opts ...CheckOption) error {
	decision, err := c.Check(ctx, attributes, opts...)
	if err != nil {
		return err
	}
	if !decision.Allowed {
		return &DeniedError{decision}
	}
	if cause := decision.Run(ctx, func() (Outcome, time.Duration) {
		if err = work(); err != nil {
			return Failed, 0
		}
		return Unstated, 0
	}); cause != nil {
		return cause
	}
	return err
}

// Settle sets the final cost of the request that was admitted with this [ID]: 0 refunds it, and a
// higher cost is charged even over the limit. It is safe to repeat after [ErrUnavailable].
func (c *Client) Settle(ctx context.Context, id string, cost uint64) error {
	words := []string{"SG.SETTLE", id, strconv.FormatUint(cost, 10)}
	_, _, err := c.send(ctx, command{words: words, isRepeatable: true})
	return err
}

// A command is one call, and what is needed to choose its server.
type command struct {
	words []string
	// isRepeatable says that a server may get it twice without harm.
	isRepeatable bool
	// prefer is the server to use if it is connected.
	prefer *server
	// findTicket finds the ticket in a reply that nobody is waiting for any more.
	findTicket func(reply) string
}

// send returns the reply to a command and the server that gave it, within the timeout.
func (c *Client) send(ctx context.Context, cmd command) (reply, *server, error) {
	if err := cmp.Or(ctx.Err(), checkSize(cmd.words)); err != nil {
		return reply{}, nil, err
	}
	timeout := c.newDeadline()
	defer timeout.timer.Stop()
	for range c.servers {
		s, conn := c.choose(cmd.prefer)
		if conn == nil {
			break
		}
		sent := conn.send(cmd.words, cmd.findTicket)
		if sent == nil {
			continue
		}
		answer, err := conn.await(ctx, sent, timeout.timer.C, func() bool { return timeout.extend(s) })
		if err == nil {
			return answer, s, answer.err()
		} else if err == ctx.Err() {
			return reply{}, nil, err
		} else if err != errBroken || !cmd.isRepeatable {
			break
		}
	}
	if c.open.Err() != nil {
		return reply{}, nil, ErrClosed
	}
	return reply{}, nil, fmt.Errorf("%w: no server answered within %v", ErrUnavailable, c.options.timeout)
}

// choose gives the first server that is answering, or else the first that is only late.
func (c *Client) choose(prefer *server) (chosen *server, conn *connection) {
	if prefer != nil {
		if conn := prefer.connection(); conn != nil {
			return prefer, conn
		}
	}
	for _, s := range c.servers {
		switch candidate := s.connection(); {
		case candidate == nil:
		case !candidate.isLate.Load():
			return s, candidate
		case conn == nil:
			chosen, conn = s, candidate
		}
	}
	return chosen, conn
}

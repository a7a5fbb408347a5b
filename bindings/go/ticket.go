package sluicegate

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// An Outcome is how a call ended.
type Outcome string

const (
	// OK is a call that the backend served.
	OK Outcome = "OK"
	// Failed is a call that counts as an error of the backend.
	Failed Outcome = "ERROR"
	// Abandoned is a call that its caller gave up, which says nothing about the backend.
	Abandoned Outcome = "ABANDON"
	// Unstated is a call that did not fail, but is not known to have gone well. It is a success to a
	// breaker, and stays charged under `count: errors`.
	Unstated Outcome = "UNSTATED"
)

// HTTPStatus is the outcome of a call that answered with this status. The server reads it: 2xx is
// [OK], 5xx other than 501 is [Failed], and any other is [Unstated].
func HTTPStatus(status int) Outcome { return Outcome("HTTP " + strconv.Itoa(status)) }

// GRPCStatus is the outcome of a gRPC call that closed with this code. The server reads it: a fault
// of the backend's, such as Unavailable, is [Failed], and any other but OK is [Unstated].
func GRPCStatus(code uint32) Outcome {
	return Outcome("GRPC " + strconv.FormatUint(uint64(code), 10))
}

// A Ticket is a call in flight. One that is never ended keeps its slots for the rule's hold.
type Ticket struct {
	client  *Client
	issuer  *server
	text    string
	isEnded atomic.Bool
}

func (c *Client) ticket(text string, issuer *server) *Ticket {
	if text == "" {
		return nil
	}
	return &Ticket{client: c, issuer: issuer, text: text}
}

// Done ends the call, even if ctx has been cancelled. It does nothing on a nil or ended ticket.
func (t *Ticket) Done(ctx context.Context, outcome Outcome) error {
	return t.end(ctx, outcome)
}

// DoneAfter is [Ticket.Done] with a latency in place of the time since the check.
func (t *Ticket) DoneAfter(ctx context.Context, outcome Outcome, latency time.Duration) error {
	return t.end(ctx, outcome, strconv.FormatFloat(latency.Seconds()*1000, 'f', 3, 64))
}

func (t *Ticket) end(ctx context.Context, outcome Outcome, latency ...string) error {
	if t == nil || t.isEnded.Swap(true) {
		return nil
	}
	words := slices.Concat([]string{"SG.DONE", t.text}, strings.Split(string(outcome), " "), latency)
	_, _, err := t.client.send(context.WithoutCancel(ctx), command{words: words, isRepeatable: true, prefer: t.issuer})
	return err
}

// Run waits for an allowed request's turn, runs work, and ends the ticket with what work returns.
// A latency of 0 stands for the time that work took. A panic is [Failed], and so is a failure past
// the deadline of ctx; a failure after ctx was cancelled is [Abandoned].
//
// The error is that of ctx, if it ends before work can start.
func (d *Decision) Run(ctx context.Context, work func() (outcome Outcome, latency time.Duration)) error {
	if d.Wait > 0 {
		select {
		case <-time.After(d.Wait):
		case <-ctx.Done():
			d.Ticket.report(ctx, Abandoned, 0)
			return ctx.Err()
		}
	}
	started, outcome, latency := time.Now(), Failed, time.Duration(0)
	defer func() { d.Ticket.report(ctx, outcome, cmp.Or(latency, time.Since(started))) }()
	if outcome, latency = work(); outcome == Failed && ctx.Err() == context.Canceled {
		outcome = Abandoned
	}
	return nil
}

// report ends the ticket for a caller who could do nothing about a failure.
func (t *Ticket) report(ctx context.Context, outcome Outcome, latency time.Duration) {
	if t == nil {
		return
	}
	if err := t.DoneAfter(ctx, outcome, latency); err != nil {
		t.client.options.logger.DebugContext(ctx, "sluicegate: a ticket was not ended", "error", err)
	}
}

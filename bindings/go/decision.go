package sluicegate

import (
	"encoding/json"
	"fmt"
	"math"
	"time"
)

const (
	// Unlimited is the Limit and Remaining of a request that nothing limits.
	Unlimited int64 = -1
	// Never is the RetryAfter of a request that waiting cannot help.
	Never time.Duration = -1
)

// A Reason says why a request was denied. Later servers may give others.
type Reason string

// The reasons for a denial.
const (
	ReasonLimit            Reason = "limit"
	ReasonTooLarge         Reason = "too-large"
	ReasonBlocked          Reason = "blocked"
	ReasonLocked           Reason = "locked"
	ReasonBreakerOpen      Reason = "breaker-open"
	ReasonStoreUnavailable Reason = "store-unavailable"
	ReasonEmergency        Reason = "emergency"
)

// A Decision says whether a request may go ahead, and how the closest rule stands.
type Decision struct {
	// Allowed says that the request may go ahead, after Wait.
	Allowed bool
	// Reason is empty unless the request was denied.
	Reason Reason
	// Rule is the rule that came closest to denying it, or empty if none matched.
	Rule string
	// Limit and Remaining are that rule's size and what is left of it, or [Unlimited].
	Limit, Remaining int64
	// RetryAfter is when the same request will pass if nothing else is taken, or [Never].
	RetryAfter time.Duration
	// Reset is the time until the rule has fully refilled.
	Reset time.Duration
	// Wait is the time until the request's turn in a leaky bucket.
	Wait time.Duration
	// Degraded says that a failure policy decided: the client's, or the rule's on the server.
	Degraded bool
	// Replayed says that this is the earlier admission of the same [ID], and was not charged again.
	Replayed bool
	// WouldDeny names the shadow rules that would have denied it.
	WouldDeny []string
	// Ticket is nil unless a rule wants to know how the call ends.
	Ticket *Ticket
}

// A DeniedError is how [Client.Do] reports a denial.
type DeniedError struct{ Decision Decision }

func (e *DeniedError) Error() string { return "rate limited: " + string(e.Decision.Reason) }

// wireDecision is a decision in the server's JSON.
type wireDecision struct {
	Allowed      bool     `json:"allowed"`
	Reason       Reason   `json:"reason"`
	Rule         string   `json:"rule"`
	Limit        int64    `json:"limit"`
	Remaining    int64    `json:"remaining"`
	RetryAfterMs int64    `json:"retry_after_ms"`
	ResetMs      int64    `json:"reset_ms"`
	WaitMs       int64    `json:"wait_ms"`
	Degraded     bool     `json:"degraded"`
	Replayed     bool     `json:"replayed"`
	WouldDeny    []string `json:"would_deny"`
	Ticket       string   `json:"ticket"`
}

func parseDecision(text []byte) (wireDecision, error) {
	// A null leaves these as they are.
	wire := wireDecision{Limit: Unlimited, Remaining: Unlimited, RetryAfterMs: -1}
	if err := json.Unmarshal(text, &wire); err != nil {
		return wireDecision{}, fmt.Errorf("sluicegate: the server's reply is no decision: %w", err)
	}
	return wire, nil
}

func (w *wireDecision) with(ticket *Ticket) Decision {
	return Decision{
		Allowed: w.Allowed, Reason: w.Reason, Rule: w.Rule, Limit: w.Limit, Remaining: w.Remaining,
		RetryAfter: milliseconds(w.RetryAfterMs), Reset: milliseconds(w.ResetMs), Wait: milliseconds(w.WaitMs),
		Degraded: w.Degraded, Replayed: w.Replayed, WouldDeny: w.WouldDeny, Ticket: ticket,
	}
}

func milliseconds(count int64) time.Duration {
	if count < 0 {
		return Never
	}
	return time.Duration(min(count, math.MaxInt64/int64(time.Millisecond))) * time.Millisecond
}

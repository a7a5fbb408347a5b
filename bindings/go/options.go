package sluicegate

import (
	"crypto/tls"
	"log/slog"
	"net/netip"
	"time"
)

// An Option changes a default of [Dial].
type Option func(*options)

type options struct {
	timeout        time.Duration
	waitsForStore  bool
	onFailure      FailurePolicy
	token          string
	tls            *tls.Config
	trustedProxies []netip.Prefix
	logger         *slog.Logger
}

func defaultOptions() options {
	loopback := []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}
	return options{timeout: 50 * time.Millisecond, waitsForStore: true, trustedProxies: loopback, logger: slog.Default()}
}

// A FailurePolicy decides a check that no server answers.
type FailurePolicy int

const (
	// Deny keeps every limit, and turns all requests away. It is the default.
	Deny FailurePolicy = iota
	// Allow keeps the service up, with no limit.
	Allow
)

func (p FailurePolicy) decision() Decision {
	decision := Decision{Allowed: p == Allow, Degraded: true, Limit: Unlimited, Remaining: Unlimited}
	if !decision.Allowed {
		decision.Reason, decision.RetryAfter = ReasonStoreUnavailable, time.Second
	}
	return decision
}

// WithOnFailure says what becomes of a check that no server answers.
func WithOnFailure(policy FailurePolicy) Option { return func(o *options) { o.onFailure = policy } }

// WithTimeout sets the longest that a call waits, on all servers together. Keep it above the servers'
// --store-timeout. The default is 50 ms, and 50 more for a server that is alive but waiting for its store.
func WithTimeout(timeout time.Duration) Option {
	return func(o *options) { o.timeout, o.waitsForStore = timeout, false }
}

// WithToken sets the token that the servers ask for.
func WithToken(token string) Option { return func(o *options) { o.token = token } }

// WithTLS connects over TLS. An empty configuration trusts the system's authorities.
func WithTLS(config *tls.Config) Option { return func(o *options) { o.tls = config } }

// WithTrustedProxies names the peers whose X-Forwarded-For is believed, in place of loopback.
func WithTrustedProxies(ranges ...netip.Prefix) Option {
	return func(o *options) { o.trustedProxies = ranges }
}

// WithLogger sets where lost and regained servers are reported, in place of [slog.Default].
func WithLogger(logger *slog.Logger) Option { return func(o *options) { o.logger = logger } }

// Attributes describe a request to the rules.
type Attributes = map[string]string

// A CheckOption adds to a request.
type CheckOption func(*request)

// A request is the body of POST /v1/check.
type request struct {
	Attributes Attributes `json:"attributes,omitempty"`
	Cost       uint64     `json:"cost"`
	ID         string     `json:"id,omitempty"`
}

func newRequest(attributes Attributes, opts []CheckOption) *request {
	r := &request{Attributes: attributes, Cost: 1}
	for _, apply := range opts {
		apply(r)
	}
	return r
}

// Cost charges this many tokens in place of 1. With 0 the check only asks whether 1 would fit.
func Cost(cost uint64) CheckOption { return func(r *request) { r.Cost = cost } }

// ID names the request, so that a repeat of it is not charged and [Client.Settle] can change its cost.
func ID(id string) CheckOption { return func(r *request) { r.ID = id } }

package sluicegate_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"sluicegate"
	h "sluicegate/internal/harness"
)

// short is a timeout for tests that must reach it, and also get answers on a loaded machine.
var short = sluicegate.WithTimeout(500 * time.Millisecond)

func named(name string) string {
	return "rules: [{name: " + name + ", per: [user], algorithm: sliding-window, limit: 1000/day}]"
}

const oneSlot = "rules: [{name: db, algorithm: concurrency, limit: 1, hold: 1h}]"

func check(t *testing.T, gate *sluicegate.Client, options ...sluicegate.CheckOption) sluicegate.Decision {
	return h.Must(gate.Check(t.Context(), nil, options...))
}

func is(t *testing.T, err, kind error) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got %v, want %v", err, kind)
	}
}

func TestEachGoroutineGetsItsOwnReplies(t *testing.T) {
	gate := h.Dial(t, h.Node(t, named("a")).Address)
	var callers sync.WaitGroup
	for user := range int64(64) {
		callers.Go(func() {
			attributes := sluicegate.Attributes{"user": strconv.FormatInt(user, 10)}
			for made := range int64(15) {
				decision := h.Must(gate.Check(t.Context(), attributes, sluicegate.Cost(uint64(user))))
				if decision.Remaining != 1000-user*(made+1) {
					t.Errorf("user %d, check %d: %+v", user, made, decision)
				}
			}
		})
	}
	callers.Wait()
}

func TestBadInputIsAnErrorThatSparesTheConnection(t *testing.T) {
	gate := h.Dial(t, h.Node(t, named("a")).Address, sluicegate.WithOnFailure(sluicegate.Allow))
	for _, value := range []string{"\xff", strings.Repeat("x", 20_000), strings.Repeat("x", 3<<20)} {
		decision, err := gate.Check(t.Context(), sluicegate.Attributes{"user": value})
		is(t, err, sluicegate.ErrInvalidRequest)
		h.Equal(t, decision.Allowed, false)
	}
	h.Equal(t, check(t, gate).Remaining, 999)
	for _, address := range []string{"", "127.0.0.1", "redis://127.0.0.1:1", "127.0.0.1:1,", "unix:"} {
		_, err := sluicegate.Dial(address)
		h.Equal(t, err != nil && strings.Contains(err.Error(), "is not host:port"), true)
	}
}

func TestThePolicyDecidesWhileTheServerIsFrozen(t *testing.T) {
	node := h.Node(t, named("a"))
	denying := h.Must(sluicegate.Dial(node.Address))
	defer denying.Close()
	allowing := h.Dial(t, node.Address, short, sluicegate.WithOnFailure(sluicegate.Allow))
	node.Freeze()
	denied, allowed := check(t, denying), check(t, allowing)
	h.Equal(t, !denied.Allowed && denied.Degraded && denied.Reason == sluicegate.ReasonStoreUnavailable, true)
	h.Equal(t, allowed.Allowed && allowed.Degraded, true)
	is(t, denying.Settle(t.Context(), "id", 0), sluicegate.ErrUnavailable)
	node.Thaw()
	// Each of the two was charged once, and its late reply goes to no other call.
	h.Eventually(t, "both are charged", func() bool { return check(t, allowing, sluicegate.Cost(0)).Remaining == 998 })
}

func TestByDefaultTheRuleDecidesTheFirstCheckOfAStoresOutage(t *testing.T) {
	redis := h.Redis(t)
	node := h.Node(t, named("a"), "--store", redis.Address, "--store-timeout", "65ms")
	gate := h.Must(sluicegate.Dial(node.Address))
	defer gate.Close()
	// On a busy machine one attempt may be late. With no more than 50 ms, every one is.
	h.Eventually(t, "on_failure decides", func() bool {
		h.Eventually(t, "the store answers", func() bool { return !check(t, gate, sluicegate.Cost(0)).Degraded })
		redis.Freeze()
		defer redis.Thaw()
		decision := check(t, gate)
		return decision.Allowed && decision.Degraded && decision.Rule == "a"
	})
}

func TestCallsMoveToTheNextServerAndBack(t *testing.T) {
	socket := "unix:" + h.Socket(t)
	first, second := h.Node(t, named("first"), "--resp", socket), h.Node(t, named("second"))
	gate := h.Dial(t, socket+", "+second.Address, short)
	answers := func(rule string) {
		h.Eventually(t, rule+" answers", func() bool { return check(t, gate).Rule == rule })
	}
	h.Equal(t, check(t, gate).Rule, "first")

	first.Freeze()
	h.Equal(t, check(t, gate).Degraded, true)
	h.Equal(t, check(t, gate).Remaining, 999)
	first.Thaw()
	answers("first")

	first.Kill()
	answers("second")
	h.Node(t, named("restarted"), "--resp", socket)
	answers("restarted")
}

func TestOnlyACheckWithAnIDIsSentAgain(t *testing.T) {
	first, second := h.Node(t, named("first")), h.Node(t, named("second"))
	gate := h.Dial(t, first.Address+","+second.Address)
	first.Freeze()
	time.AfterFunc(300*time.Millisecond, func() { _ = first.Process.Kill() })
	plain := make(chan sluicegate.Decision)
	go func() { plain <- check(t, gate) }()
	h.Equal(t, check(t, gate, sluicegate.ID("order-1")).Rule, "second")
	h.Equal(t, (<-plain).Degraded, true)
	h.Equal(t, check(t, gate, sluicegate.Cost(0)).Remaining, 999)
}

func TestTheServerMayStartAfterTheClient(t *testing.T) {
	socket := "unix:" + h.Socket(t)
	gate := h.Dial(t, socket)
	h.Equal(t, check(t, gate).Allowed, false)
	h.Node(t, named("a"), "--resp", socket)
	h.Eventually(t, "it connects", func() bool { return check(t, gate).Allowed })
	h.Equal(t, gate.Close(), nil)
	_, err := gate.Check(t.Context(), nil)
	is(t, err, sluicegate.ErrClosed)
}

func TestTheTicketOfACancelledCheckIsEnded(t *testing.T) {
	node := h.Node(t, oneSlot)
	gate := h.Dial(t, node.Address)
	node.Freeze()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err := gate.Check(ctx, nil)
	is(t, err, context.DeadlineExceeded)
	node.Thaw()
	h.Eventually(t, "the slot is free", func() bool { return check(t, gate).Ticket != nil })
}

func TestDoEndsTheTicketByTheResult(t *testing.T) {
	rules := "rules: [{name: bank, breaker: {error_ratio: 100%, min_calls: 2, open_for: 1h}}]"
	gate, failure := h.Dial(t, h.Node(t, rules).Address), errors.New("declined")
	for range 2 {
		ctx, cancel := context.WithCancel(t.Context())
		is(t, gate.Do(ctx, nil, func() error { cancel(); return ctx.Err() }), context.Canceled)
	}
	is(t, gate.Do(t.Context(), nil, func() error { return failure }), failure)
	func() {
		defer func() { h.Equal(t, recover(), any(failure)) }()
		_ = gate.Do(t.Context(), nil, func() error { panic(failure) })
	}()
	var denied *sluicegate.DeniedError
	h.Equal(t, errors.As(gate.Do(t.Context(), nil, nil), &denied), true)
	h.Equal(t, denied.Decision.Reason, sluicegate.ReasonBreakerOpen)
}

func TestOnlyAStatedSuccessHandsAnAttemptBack(t *testing.T) {
	gate := h.Dial(t, h.Node(t, "rules: [{name: pin, limit: 1/day, count: errors}]").Address)
	decision := check(t, gate)
	h.Equal(t, decision.Run(t.Context(), func() (sluicegate.Outcome, time.Duration) { return sluicegate.OK, 0 }), nil)
	h.Equal(t, gate.Do(t.Context(), nil, func() error { return nil }), nil)
	h.Equal(t, check(t, gate).Allowed, false)
}

func TestTokenAndTLS(t *testing.T) {
	donor := httptest.NewTLSServer(nil)
	donor.Close()
	write := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "pem")
		h.Equal(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600), nil)
		return path
	}
	key := h.Must(x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey))
	node := h.Node(t, named("a"), "--token", "right",
		"--tls-cert", write("CERTIFICATE", donor.Certificate().Raw), "--tls-key", write("PRIVATE KEY", key))
	roots := x509.NewCertPool()
	roots.AddCert(donor.Certificate())
	secure := sluicegate.WithTLS(&tls.Config{RootCAs: roots})
	for _, token := range []string{"", "wrong"} {
		_, err := sluicegate.Dial(node.Address, secure, sluicegate.WithToken(token))
		is(t, err, sluicegate.ErrUnauthorized)
	}
	h.Equal(t, check(t, h.Dial(t, node.Address, secure, sluicegate.WithToken("right"))).Remaining, 999)
}

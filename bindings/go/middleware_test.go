package sluicegate_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"sluicegate"
	h "sluicegate/internal/harness"
)

// serve answers /STATUS with that status, and anything else with 200.
func serve(t *testing.T, gate *sluicegate.Client) func(target string, headers ...string) (*http.Response, string) {
	limited := gate.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status, err := strconv.Atoi(r.URL.Path[1:]); err == nil {
			w.WriteHeader(status)
		}
		h.Must(io.WriteString(w, "served"))
		w.(http.Flusher).Flush()
	}))
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, _, isSet := r.BasicAuth(); isSet {
			r = r.WithContext(sluicegate.WithAttributes(sluicegate.WithCost(r.Context(), 2), sluicegate.Attributes{"user": user}))
		}
		limited.ServeHTTP(w, r)
	}))
	t.Cleanup(app.Close)
	return func(target string, headers ...string) (*http.Response, string) {
		request := h.Must(http.NewRequest(http.MethodGet, app.URL+target, nil))
		for _, header := range headers {
			name, value, _ := strings.Cut(header, ": ")
			request.Header.Add(name, value)
		}
		response := h.Must(app.Client().Do(request))
		defer response.Body.Close()
		return response, string(h.Must(io.ReadAll(response.Body)))
	}
}

func status(response *http.Response, _ string) int { return response.StatusCode }

func TestMiddlewareReadsTheRulesAttributes(t *testing.T) {
	get := serve(t, h.Dial(t, h.Node(t, `attributes: {user: {header: X-User}}
rules: [{name: orders, match: {method: GET, path: /orders}, per: [user], limit: 2/day}]`).Address))
	response, body := get("/orders?page=2", "X-User: ann")
	h.Equal(t, body+response.Header.Get("X-RateLimit-Remaining"), "served1")
	h.Equal(t, status(get("/%6Frders", "X-User: ann")), 200)
	response, body = get("/orders", "X-User: ann")
	h.Equal(t, response.StatusCode, 429)
	h.Equal(t, response.Header.Get("Retry-After") != "" && strings.Contains(body, `"rule":"orders"`), true)
	h.Equal(t, status(get("/other", "X-User: ann")), 200)
	h.Equal(t, status(get("/orders", "X-User: ann", "X-User: bob")), 400)

	// The credentials are bob's, and cost 2.
	response, _ = get("/orders", "X-User: ann", "Authorization: Basic Ym9iOg==")
	h.Equal(t, response.Status+response.Header.Get("X-RateLimit-Remaining"), "200 OK0")
}

func TestOnlyTrustedProxiesNameTheClient(t *testing.T) {
	node := h.Node(t, "rules: [{name: ip, per: [ip], limit: 1/day}]")
	get := serve(t, h.Dial(t, node.Address))
	h.Equal(t, status(get("/", "X-Forwarded-For: 192.0.2.1, 192.0.2.9")), 200)
	h.Equal(t, status(get("/", "X-Forwarded-For: 192.0.2.2, 192.0.2.9:80, 127.0.0.2")), 429)
	get = serve(t, h.Dial(t, node.Address, sluicegate.WithTrustedProxies()))
	h.Equal(t, status(get("/", "X-Forwarded-For: 192.0.2.3")), 200)
	h.Equal(t, status(get("/", "X-Forwarded-For: 192.0.2.4")), 429)
}

func TestResponsesEndTickets(t *testing.T) {
	get := serve(t, h.Dial(t, h.Node(t, `rules:
  - {name: db, algorithm: concurrency, limit: 1, hold: 1h}
  - {name: bank, breaker: {error_ratio: 50%, min_calls: 4, open_for: 1h}}`).Address))
	for _, code := range []int{404, 501, 200, 500, 502, 503} {
		h.Equal(t, status(get("/"+strconv.Itoa(code))), code)
	}
	_, body := get("/")
	h.Equal(t, strings.Contains(body, "breaker-open"), true)
}

func TestOnlyA2xxHandsAnAttemptBack(t *testing.T) {
	get := serve(t, h.Dial(t, h.Node(t, "rules: [{name: pin, limit: 2/day, count: errors}]").Address))
	for _, code := range []int{200, 200, 200, 401, 403} {
		h.Equal(t, status(get("/"+strconv.Itoa(code))), code)
	}
	h.Equal(t, status(get("/")), 429)
}

func TestAnErrorAfterTheClientHasLeftIsNotTheBackends(t *testing.T) {
	gate := h.Dial(t, h.Node(t, "rules: [{name: bank, breaker: {error_ratio: 50%, min_calls: 1, open_for: 1h}}]").Address)
	ctx, leave := context.WithCancel(t.Context())
	gate.Middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		leave()
		w.WriteHeader(http.StatusInternalServerError)
	})).ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	h.Equal(t, ctx.Err(), context.Canceled)
	h.Equal(t, check(t, gate).Allowed, true)
}

func TestOneLimitIsSharedWithARustNodeThroughOutages(t *testing.T) {
	const rules, limit = "rules: [{name: total, algorithm: sliding-window, limit: 60/day}]", 60
	redis := h.Redis(t)
	flags := []string{"--store", redis.Address, "--store-timeout", "500ms"}
	sidecar, other := h.Node(t, rules, flags...), h.Dial(t, h.Node(t, rules, flags...).Address)
	gate := h.Dial(t, sidecar.Address)
	get := serve(t, gate)
	left := func(want int64) {
		h.Eventually(t, "both nodes see "+strconv.FormatInt(want, 10)+" left", func() bool {
			ours, theirs := check(t, gate, sluicegate.Cost(0)), check(t, other, sluicegate.Cost(0))
			return !ours.Degraded && !theirs.Degraded && ours.Remaining == want && theirs.Remaining == want
		})
	}
	left(limit)
	h.Equal(t, status(get("/")), 200)
	h.Equal(t, check(t, other, sluicegate.Cost(9)).Remaining, limit-10)

	redis.Freeze()
	h.Equal(t, check(t, gate, sluicegate.Cost(0)).Degraded, true)
	h.Equal(t, status(get("/")), 200)
	redis.Thaw()
	left(limit - 11)

	h.Equal(t, check(t, other, sluicegate.Cost(limit-12)).Allowed, true)
	h.Equal(t, status(get("/")), 200)
	h.Equal(t, status(get("/")), 429)
	sidecar.Kill()
	h.Equal(t, status(get("/")), 503)
}

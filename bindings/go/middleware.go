package sluicegate

import (
	"context"
	"maps"
	"net/http"
	"time"

	"github.com/felixge/httpsnoop"
)

// Middleware checks each request before next serves it, and answers a denied one with 429. The
// request's ticket ends by the response's [HTTPStatus], or as [Failed] on a panic.
func (c *Client) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		head := Head{Method: r.Method, Target: r.URL.RequestURI(), Host: r.Host, Peer: r.RemoteAddr, Header: r.Header}
		response := c.CheckHead(r.Context(), head)
		maps.Copy(w.Header(), response.Header)
		if !response.Decision.Allowed {
			w.WriteHeader(response.Status)
			w.Write(response.Body)
			return
		}
		err := response.Decision.Run(r.Context(), func() (Outcome, time.Duration) {
			if response.Decision.Ticket == nil {
				next.ServeHTTP(w, r)
				return OK, 0
			}
			return serveWatched(next, w, r)
		})
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
}

// serveWatched measures the latency up to the head of the response, so that a slow reader does not
// count against the backend.
func serveWatched(next http.Handler, w http.ResponseWriter, r *http.Request) (Outcome, time.Duration) {
	started, outcome, latency := time.Now(), Outcome(""), time.Duration(0)
	answer := func(code int) {
		// Any 1xx but a switch of protocols comes before the answer.
		if outcome != "" || code < http.StatusOK && code != http.StatusSwitchingProtocols {
			return
		}
		outcome, latency = HTTPStatus(code), time.Since(started)
		if r.Context().Err() == context.Canceled {
			outcome = Abandoned
		}
	}
	next.ServeHTTP(httpsnoop.Wrap(w, httpsnoop.Hooks{
		WriteHeader: func(inner httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
			return func(code int) { answer(code); inner(code) }
		},
		Write: func(inner httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(body []byte) (int, error) { answer(http.StatusOK); return inner(body) }
		},
	}), r)
	if outcome == "" {
		// A handler that writes nothing answers 200, unless it ran out of time.
		if r.Context().Err() != nil {
			return Failed, 0
		}
		answer(http.StatusOK)
	}
	return outcome, latency
}

package sluicegate

import (
	"maps"
	"net/http"
	"time"

	"github.com/felixge/httpsnoop"
)

// Middleware checks each request before next serves it, and answers a denied one with 429. A panic
// or a status of 500 and above, other than 501, ends the request's ticket as an error.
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
	started, status, latency := time.Now(), 0, time.Duration(0)
	answer := func(code int) {
		if status < http.StatusOK {
			status, latency = code, time.Since(started)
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
	// Any client can bring about a 501.
	isError := status >= http.StatusInternalServerError && status != http.StatusNotImplemented
	if isError || status == 0 && r.Context().Err() != nil {
		return Failed, latency
	}
	// A wrong password gets a 401 or a redirect. A handler that writes nothing answers 200.
	if status != 0 && status/100 != 2 {
		return Unstated, latency
	}
	return OK, latency
}

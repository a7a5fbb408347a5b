package sluicegate

import (
	"context"
	"sync/atomic"
	"time"
)

// A deadline is the timeout of one call.
//
// By default it equals the time for which a server waits for its store, so the client would give up
// just before each rule's on_failure decides. So halfway there it asks the server on another
// connection whether it is alive, and one that is gets as long again.
type deadline struct {
	timer  *time.Timer
	client *Client
	firing int
}

func (c *Client) newDeadline() deadline {
	first := c.options.timeout
	if c.options.waitsForStore {
		first /= 2
	}
	return deadline{timer: time.NewTimer(first), client: c}
}

// extend is called when the timer fires. It sets the timer again, or says that the time is up.
func (d *deadline) extend(s *server) bool {
	options := &d.client.options
	switch d.firing++; {
	case d.firing == 1 && options.waitsForStore:
		s.liveness.probe(d.client.open, s)
		d.timer.Reset(options.timeout / 2)
	case d.firing == 2 && s.liveness.isNewerThan(options.timeout):
		d.timer.Reset(options.timeout)
	default:
		return false
	}
	return true
}

// A liveness says when a server last greeted a new connection.
type liveness struct {
	isProbing atomic.Bool
	seen      atomic.Pointer[time.Time]
}

func (l *liveness) isNewerThan(age time.Duration) bool {
	seen := l.seen.Load()
	return seen != nil && time.Since(*seen) < age
}

// probe returns at once. All calls share one probe, and a few in each timeout are enough.
func (l *liveness) probe(open context.Context, s *server) {
	if l.isNewerThan(s.options.timeout/4) || l.isProbing.Swap(true) {
		return
	}
	go func() {
		defer l.isProbing.Store(false)
		if conn, err := s.connect(open); err == nil {
			l.seen.Store(new(time.Now()))
			conn.socket.Close()
		}
	}()
}

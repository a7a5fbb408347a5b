package sluicegate

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// silenceMax is how long a connection may owe replies before it is replaced. It is above the
	// second for which a server lets a check wait for a busy store.
	silenceMax = 2 * time.Second
	// A connection that has this much unanswered or unsent takes no more.
	callsMax, unsentBytesMax = 1 << 16, 16 << 20
)

var (
	errBroken  = errors.New("the connection broke")
	errTimeout = errors.New("the reply is late")
)

// A connection pipelines commands: callers queue them, one goroutine writes whatever has gathered,
// and another hands out the replies, which come in order.
type connection struct {
	socket  net.Conn
	in      *bufio.Reader
	silence time.Duration
	// isLate holds from a call's timeout until the next reply, and sends calls to other servers.
	isLate   atomic.Bool
	isBroken atomic.Bool
	replies  atomic.Uint64
	toWrite  chan struct{}

	mutex  sync.Mutex
	unsent []byte
	calls  []*call
}

// A call is a command that is owed a reply.
type call struct {
	// answered is closed without a value if the connection breaks.
	answered chan reply
	// isTaken is set by whoever comes first: the reply, or the caller's giving up.
	isTaken    atomic.Bool
	findTicket func(reply) string
}

func newConnection(socket net.Conn, in *bufio.Reader, timeout time.Duration) *connection {
	return &connection{socket: socket, in: in, silence: max(silenceMax, timeout), toWrite: make(chan struct{}, 1)}
}

// send queues a command. If it returns nil, the server will never see it.
func (c *connection) send(words []string, findTicket func(reply) string) *call {
	sent := &call{answered: make(chan reply, 1), findTicket: findTicket}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.isBroken.Load() || len(c.calls) >= callsMax || len(c.unsent) >= unsentBytesMax {
		c.isLate.Store(true)
		return nil
	}
	if len(c.unsent) == 0 {
		select {
		case c.toWrite <- struct{}{}:
		default:
		}
	}
	c.unsent, c.calls = appendCommand(c.unsent, words...), append(c.calls, sent)
	return sent
}

// await returns the reply, or errBroken, errTimeout or the error of ctx. When timeout fires,
// extend may set it again.
func (c *connection) await(ctx context.Context, sent *call, timeout <-chan time.Time, extend func() bool) (reply, error) {
	var answer reply
	var isAnswered bool
	select {
	case answer, isAnswered = <-sent.answered:
	case <-ctx.Done():
		if !sent.isTaken.Swap(true) {
			return reply{}, ctx.Err()
		}
		answer, isAnswered = <-sent.answered
	case <-timeout:
		if extend() {
			return c.await(ctx, sent, timeout, extend)
		}
		if !sent.isTaken.Swap(true) {
			c.isLate.Store(true)
			return reply{}, errTimeout
		}
		answer, isAnswered = <-sent.answered
	}
	if !isAnswered {
		return reply{}, errBroken
	}
	return answer, nil
}

// run serves the connection until it breaks or open ends, and says why.
func (c *connection) run(open context.Context) error {
	alive, stop := context.WithCancelCause(open)
	var running sync.WaitGroup
	running.Go(func() { stop(c.read()) })
	running.Go(func() { stop(c.write(alive)) })
	stop(c.watch(alive))

	c.isBroken.Store(true)
	c.socket.Close()
	running.Wait()
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, unanswered := range c.calls {
		close(unanswered.answered)
	}
	c.calls, c.unsent = nil, nil
	return context.Cause(alive)
}

func (c *connection) write(alive context.Context) error {
	var batch []byte
	for {
		select {
		case <-alive.Done():
			return nil
		case <-c.toWrite:
		}
		// Callers that are ready to run get to join this batch.
		runtime.Gosched()
		c.mutex.Lock()
		batch, c.unsent = c.unsent, batch[:0]
		c.mutex.Unlock()
		if _, err := c.socket.Write(batch); err != nil {
			return err
		}
	}
}

func (c *connection) read() error {
	for {
		answer, err := readReply(c.in, 0)
		if err != nil {
			return err
		} else if err := answer.err(); errors.Is(err, ErrUnauthorized) {
			return err
		}
		c.mutex.Lock()
		if len(c.calls) == 0 {
			c.mutex.Unlock()
			return fmt.Errorf("it sent %.80q unasked", answer.text)
		}
		oldest := c.calls[0]
		c.calls[0], c.calls = nil, c.calls[1:]
		c.mutex.Unlock()
		c.replies.Add(1)
		c.isLate.Store(false)

		if !oldest.isTaken.Swap(true) {
			oldest.answered <- answer
		} else if oldest.findTicket != nil {
			if ticket := oldest.findTicket(answer); ticket != "" {
				c.send([]string{"SG.DONE", ticket, string(Abandoned), "0"}, nil)
			}
		}
	}
}

// watch returns once the server has owed a reply from one tick to the next, and sent none.
func (c *connection) watch(alive context.Context) error {
	ticks := time.NewTicker(c.silence)
	defer ticks.Stop()
	for wasOwing, replies := false, uint64(0); ; {
		select {
		case <-alive.Done():
			return nil
		case <-ticks.C:
		}
		if wasOwing && c.replies.Load() == replies {
			return fmt.Errorf("it has been silent for %v", c.silence)
		}
		replies = c.replies.Load()
		c.mutex.Lock()
		wasOwing = len(c.calls) > 0
		c.mutex.Unlock()
	}
}

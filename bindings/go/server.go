package sluicegate

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	// connectTimeout covers TCP, TLS and the token.
	connectTimeout = time.Second
	// The pause before connecting again doubles from the one to the other.
	pauseMin, pauseMax = 20 * time.Millisecond, 500 * time.Millisecond
)

// A server is one address, and the connection to it while there is one.
type server struct {
	network, address string
	options          *options
	current          atomic.Pointer[connection]
	liveness         liveness
}

func newServer(address string, options *options) (*server, error) {
	if path, isUnix := strings.CutPrefix(address, "unix:"); isUnix && path != "" {
		return &server{network: "unix", address: path, options: options}, nil
	}
	_, port, err := net.SplitHostPort(address)
	if _, notPort := strconv.ParseUint(port, 10, 16); err != nil || notPort != nil {
		return nil, fmt.Errorf("sluicegate: the address %q is not host:port or unix:/path", address)
	}
	return &server{network: "tcp", address: address, options: options}, nil
}

// connection is nil unless there is one that takes commands.
func (s *server) connection() *connection {
	if conn := s.current.Load(); conn != nil && !conn.isBroken.Load() {
		return conn
	}
	return nil
}

// keepConnected runs until open ends. It sends the result of its first attempt to tried.
func (s *server) keepConnected(open context.Context, tried chan<- error) {
	log := s.options.logger.With("server", s.address)
	pause, isReported := pauseMin, false
	for {
		conn, err := s.connect(open)
		s.current.Store(conn)
		if tried != nil {
			tried <- err
			tried = nil
		}
		if err == nil {
			if isReported {
				log.Info("sluicegate: the server is answering again")
			}
			pause, isReported = pauseMin, false
			err = conn.run(open)
		}
		if !isReported && open.Err() == nil {
			log.Warn("sluicegate: the server is not answering", "error", err)
			isReported = true
		}
		select {
		case <-open.Done():
			return
		case <-time.After(pause):
			pause = min(2*pause, pauseMax)
		}
	}
}

func (s *server) connect(open context.Context) (*connection, error) {
	ctx, cancel := context.WithTimeout(open, connectTimeout)
	defer cancel()
	dial := new(net.Dialer).DialContext
	if s.options.tls != nil && s.network == "tcp" {
		dial = (&tls.Dialer{Config: s.options.tls}).DialContext
	}
	socket, err := dial(ctx, s.network, s.address)
	if err != nil {
		return nil, err
	}
	keep := context.AfterFunc(ctx, func() { socket.Close() })
	in := bufio.NewReaderSize(socket, 64<<10)
	err = s.greet(socket, in)
	if !keep() {
		return nil, fmt.Errorf("it did not reply within %v", connectTimeout)
	} else if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return newConnection(socket, in, s.options.timeout), nil
}

// greet shows the token, and makes sure that the server is not frozen behind an open port.
func (s *server) greet(socket net.Conn, in *bufio.Reader) error {
	words := []string{"PING"}
	if s.options.token != "" {
		words = []string{"AUTH", s.options.token}
	}
	if _, err := socket.Write(appendCommand(nil, words...)); err != nil {
		return err
	}
	answer, err := readReply(in, 0)
	if err != nil {
		return err
	}
	return answer.err()
}

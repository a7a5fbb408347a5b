// Package harness starts the servers that the tests ask. Their programs must be on PATH.
package harness

import (
	"bufio"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"sluicegate"
)

// Patience is a timeout that a loaded machine does not reach.
const Patience = 20 * time.Second

// A Process is a server that ends with its test.
type Process struct {
	*exec.Cmd
	Address string
}

// Must returns a value, or panics with its error.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Equal fails the test unless the two are equal.
func Equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

// Eventually waits for a condition.
func Eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(Patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("never true: %s", what)
		}
	}
}

// Start runs a command until the test ends.
func Start(t *testing.T, command *exec.Cmd) {
	t.Helper()
	Equal(t, command.Start(), nil)
	t.Cleanup(func() { (&Process{Cmd: command}).Kill() })
}

// Kill ends the process at once.
func (p *Process) Kill() { _, _ = p.Process.Kill(), p.Wait() }

// Freeze stops the process with its ports open.
func (p *Process) Freeze() {
	_ = p.Process.Signal(syscall.SIGSTOP)
	Must(syscall.Wait4(p.Process.Pid, nil, syscall.WUNTRACED, nil))
}

// Thaw undoes Freeze.
func (p *Process) Thaw() { _ = p.Process.Signal(syscall.SIGCONT) }

// Socket gives a new path for a Unix socket.
func Socket(t *testing.T) string {
	// The path of t.TempDir may be too long for one.
	directory := Must(os.MkdirTemp("", "sluicegate"))
	t.Cleanup(func() { _ = os.RemoveAll(directory) })
	return filepath.Join(directory, "socket")
}

// Node starts `sluicegate serve`, on a free port unless flags has --resp.
func Node(t *testing.T, rules string, flags ...string) *Process {
	t.Helper()
	file := filepath.Join(t.TempDir(), "rules.yaml")
	Equal(t, os.WriteFile(file, []byte(rules), 0o600), nil)
	command := exec.Command("sluicegate", append([]string{"serve", "--rules", file}, flags...)...)
	command.Env = append(os.Environ(), "SLUICEGATE_EPHEMERAL=true", "SLUICEGATE_HTTP=off", "SLUICEGATE_RESP=127.0.0.1:0")
	log := bufio.NewScanner(Must(command.StderrPipe()))
	Start(t, command)
	var lines []string
	for log.Scan() {
		lines = append(lines, log.Text())
		if _, address, isFound := strings.Cut(log.Text(), "listening for resp on "); isFound {
			go func() {
				for log.Scan() {
				}
			}()
			return &Process{command, address}
		}
	}
	t.Fatalf("the server stopped: %q", lines)
	return nil
}

// Redis starts a Redis, whose Address is a store's.
func Redis(t *testing.T) *Process {
	t.Helper()
	free := Must(net.Listen("tcp", "127.0.0.1:0"))
	address := free.Addr().String()
	Equal(t, free.Close(), nil)
	_, port, _ := net.SplitHostPort(address)
	command := exec.Command("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", t.TempDir())
	Start(t, command)
	Eventually(t, "Redis listens", func() bool {
		probe, err := net.Dial("tcp", address)
		return err == nil && probe.Close() == nil
	})
	return &Process{command, "redis://" + address}
}

// Dial gives a client that is patient unless options say otherwise.
func Dial(t *testing.T, address string, options ...sluicegate.Option) *sluicegate.Client {
	gate := Must(sluicegate.Dial(address, append([]sluicegate.Option{sluicegate.WithTimeout(Patience)}, options...)...))
	t.Cleanup(func() { _ = gate.Close() })
	return gate
}

package sluicegate_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"sluicegate"
	h "sluicegate/internal/harness"
)

type step struct {
	AdvanceMs                         int64 `json:"advance_ms"`
	Check                             sluicegate.Attributes
	Cost                              *uint64
	ID, Ticket, Done, Outcome, Settle string
	Expect                            map[string]json.RawMessage
}

func TestSharedCases(t *testing.T) {
	var file struct {
		StartMs int64 `json:"start_ms"`
		Cases   []struct {
			Name  string
			Rules json.RawMessage
			Steps []step
		}
	}
	h.Equal(t, json.Unmarshal(h.Must(os.ReadFile("../cases.json")), &file), nil)
	h.Equal(t, len(file.Cases) > 0, true)
	for _, one := range file.Cases {
		t.Run(one.Name, func(t *testing.T) {
			server := exec.Command("manual_clock", string(one.Rules), strconv.FormatInt(file.StartMs, 10))
			clock, out := h.Must(server.StdinPipe()), bufio.NewScanner(h.Must(server.StdoutPipe()))
			h.Start(t, server)
			h.Equal(t, out.Scan(), true)
			gate, tickets := h.Dial(t, out.Text()), map[string]*sluicegate.Ticket{}
			for number, step := range one.Steps {
				h.Must(fmt.Fprintln(clock, step.AdvanceMs))
				h.Equal(t, out.Scan(), true)
				got, err := run(t, gate, step, tickets)
				if err != nil {
					got = map[string]any{"error": kind(err)}
					if step.Expect["error"] == nil {
						t.Fatalf("step %d: %v", number, err)
					}
				}
				for field, want := range step.Expect {
					if text := h.Must(json.Marshal(got[field])); string(text) != string(h.Must(json.Marshal(want))) {
						t.Errorf("step %d: %s is %s, not %s", number, field, text, want)
					}
				}
			}
		})
	}
}

func run(t *testing.T, gate *sluicegate.Client, step step, tickets map[string]*sluicegate.Ticket) (map[string]any, error) {
	if step.Done != "" {
		outcomes := map[string]sluicegate.Outcome{"ok": sluicegate.OK, "error": sluicegate.Failed}
		return nil, tickets[step.Done].Done(t.Context(), outcomes[step.Outcome])
	} else if step.Settle != "" {
		return nil, gate.Settle(t.Context(), step.Settle, *step.Cost)
	}
	options := []sluicegate.CheckOption{sluicegate.ID(step.ID)}
	if step.Cost != nil {
		options = append(options, sluicegate.Cost(*step.Cost))
	}
	d, err := gate.Check(t.Context(), step.Check, options...)
	h.Equal(t, d.Ticket != nil, step.Ticket != "")
	tickets[step.Ticket] = d.Ticket
	return map[string]any{
		"allowed": d.Allowed, "reason": unless(d.Reason == "", d.Reason), "rule": unless(d.Rule == "", d.Rule),
		"limit":          unless(d.Limit == sluicegate.Unlimited, d.Limit),
		"remaining":      unless(d.Remaining == sluicegate.Unlimited, d.Remaining),
		"retry_after_ms": unless(d.RetryAfter == sluicegate.Never, d.RetryAfter.Milliseconds()),
		"reset_ms":       d.Reset.Milliseconds(), "wait_ms": d.Wait.Milliseconds(),
		"replayed": unless(!d.Replayed, true), "would_deny": d.WouldDeny,
	}, err
}

func unless(isAbsent bool, value any) any {
	if isAbsent {
		return nil
	}
	return value
}

func kind(err error) string {
	for name, kind := range map[string]error{
		"invalid-request": sluicegate.ErrInvalidRequest, "conflict": sluicegate.ErrConflict, "unknown-id": sluicegate.ErrUnknownID,
	} {
		if errors.Is(err, kind) {
			return name
		}
	}
	return err.Error()
}

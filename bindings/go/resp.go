package sluicegate

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// The server closes the connection on a larger command, which would fail every other call on it.
const (
	commandBytesMax = 2 << 20
	commandWordsMax = 1024
)

const (
	// wordFramingBytesMax covers a word's length and two line ends.
	wordFramingBytesMax = 16
	// replyLengthMax is far above the longest string or array that a server sends.
	replyLengthMax = 1 << 16
	// replyDepthMax is that of the reply to SG.HTTP.
	replyDepthMax = 2
)

func checkSize(words []string) error {
	size := wordFramingBytesMax
	for _, word := range words {
		size += len(word) + wordFramingBytesMax
	}
	if size > commandBytesMax || len(words) > commandWordsMax {
		return fmt.Errorf("%w: it is over 2 MiB, or has too many attributes", ErrInvalidRequest)
	}
	return nil
}

func appendCommand(out []byte, words ...string) []byte {
	out = append(strconv.AppendInt(append(out, '*'), int64(len(words)), 10), "\r\n"...)
	for _, word := range words {
		out = append(strconv.AppendInt(append(out, '$'), int64(len(word)), 10), "\r\n"...)
		out = append(append(out, word...), "\r\n"...)
	}
	return out
}

// A reply is a RESP2 value. Nil reads as an empty string.
type reply struct {
	text    []byte
	number  int64
	items   []reply
	isError bool
}

func readReply(in *bufio.Reader, depth int) (reply, error) {
	line, err := in.ReadSlice('\n')
	if err != nil {
		return reply{}, err
	}
	kind, rest := line[0], bytes.TrimSpace(line[1:])
	if kind == '+' || kind == '-' {
		return reply{text: bytes.Clone(rest), isError: kind == '-'}, nil
	}
	number, err := strconv.ParseInt(string(rest), 10, 64)
	switch {
	case err != nil:
	case kind == ':':
		return reply{number: number}, nil
	case number > replyLengthMax:
	case kind == '$' && number < 0:
		return reply{}, nil
	case kind == '$':
		text := make([]byte, number+2)
		_, err := io.ReadFull(in, text)
		return reply{text: text[:number]}, err
	case kind == '*' && number >= 0 && depth < replyDepthMax:
		items := make([]reply, number)
		for i := 0; i < len(items) && err == nil; i++ {
			items[i], err = readReply(in, depth+1)
		}
		return reply{items: items}, err
	}
	return reply{}, fmt.Errorf("%.40q is no reply of sluicegate's; is this its RESP port?", line)
}

var errorCodes = map[string]error{
	"CONFLICT":    ErrConflict,
	"NOTFOUND":    ErrUnknownID,
	"UNAVAILABLE": ErrUnavailable,
	"NOAUTH":      ErrUnauthorized,
	"NOPERM":      ErrUnauthorized,
	"WRONGPASS":   ErrUnauthorized,
}

func (r *reply) err() error {
	if !r.isError {
		return nil
	}
	code, cause, _ := strings.Cut(string(r.text), " ")
	kind, isKnown := errorCodes[code]
	if !isKnown {
		kind = ErrInvalidRequest
	}
	return fmt.Errorf("%w: %s", kind, cause)
}

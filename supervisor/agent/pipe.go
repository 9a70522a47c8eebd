package agent

import (
	"bufio"
	"bytes"
	"errors"
	"os"
	"sync"
	"time"

	"onejob/supervisor/linux/proc"
	"onejob/supervisor/logging"
)

// maxLineBytes is the length of a line's prefix that is parsed. The remainder is only relayed.
const maxLineBytes = 16 << 10

// outputPipe reads a child's output. Setting a read deadline on file requests a drain: drained is closed once
// all bytes that were in the pipe at that time have been relayed.
type outputPipe struct {
	file             *os.File
	isDrainRequested bool
	unreadBytes      int
	drained          chan struct{}
	drainedOnce      sync.Once
}

// relayLines copies the pipe to queue, with passwords masked, and calls onLine for each line.
func (p *outputPipe) relayLines(queue *logging.Queue, onLine func([]byte)) {
	defer p.markDrained()
	defer func() { _ = p.file.Close() }()
	reader := bufio.NewReaderSize(p, maxLineBytes)
	isAtLineStart := true
	var masker logging.StreamMasker
	for {
		text, err := reader.ReadSlice('\n')
		text = masker.MaskChunk(text, errors.Is(err, bufio.ErrBufferFull))
		if len(text) > 0 {
			queue.Relay(text)
			if isAtLineStart {
				onLine(bytes.TrimRight(text, "\r\n"))
			}
			isAtLineStart = err == nil
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return
		}
	}
}

// Read implements io.Reader. bufio calls it only after relayLines has handled each complete line in its buffer.
func (p *outputPipe) Read(buffer []byte) (int, error) {
	for {
		if p.isDrainRequested && p.unreadBytes <= 0 {
			p.markDrained()
		}
		count, err := p.file.Read(buffer)
		p.unreadBytes -= count
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return count, err
		}
		p.isDrainRequested = true
		p.unreadBytes = proc.CountUnreadBytes(p.file)
		if err := p.file.SetReadDeadline(time.Time{}); err != nil {
			return 0, err
		}
	}
}

func (p *outputPipe) markDrained() { p.drainedOnce.Do(func() { close(p.drained) }) }

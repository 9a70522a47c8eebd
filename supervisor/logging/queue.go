// Package logging writes onejob's log and the agent's output, with passwords masked, and never blocks on stdout or stderr.
package logging

import (
	"bytes"
	"io"
	"sync"
	"time"
)

const (
	// relayCapacity is the number of bytes of the agent's output that can be buffered.
	relayCapacity = 256 << 10
	// reservedLogCapacity is additional space for onejob's log, so that the agent's output cannot displace it.
	reservedLogCapacity = 64 << 10
	// stallTimeout is how long Relay blocks on a full queue before it considers the writer stalled.
	stallTimeout = 100 * time.Millisecond
)

// Queue is a bounded buffer in front of a writer that can block or fail. A write that does not fit is dropped and counted.
type Queue struct {
	mu             sync.Mutex
	pending        bytes.Buffer
	isWriting      bool
	isStalled      bool
	hasPartialLine bool // the last queued byte was not a newline
	droppedBytes   int64
	// progress is broadcast before and after each write.
	progress sync.Cond
	writer   io.Writer
	batch    bytes.Buffer // the bytes being written
}

// NewQueue returns a Queue in front of writer.
func NewQueue(writer io.Writer) *Queue {
	q := &Queue{writer: writer}
	q.progress.L = &q.mu
	return q
}

// Write queues a line of onejob's log. It never blocks and never fails.
func (q *Queue) Write(text []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.hasPartialLine {
		q.enqueue([]byte("\n"), relayCapacity+reservedLogCapacity) // a log line that is appended to a partial line could not be parsed
	}
	q.enqueue(text, relayCapacity+reservedLogCapacity)
	return len(text), nil
}

// Relay queues the output of a child. If the queue is full, it blocks for up to stallTimeout, unless the writer is already stalled.
func (q *Queue) Relay(text []byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	isFull := func() bool { return q.pending.Len()+len(text) > relayCapacity }
	if isFull() && !q.isStalled {
		q.isStalled = !q.waitUntil(time.Now().Add(stallTimeout), func() bool { return !isFull() })
	}
	q.enqueue(text, relayCapacity)
}

// Flush blocks until the queue is empty, or until deadline.
func (q *Queue) Flush(deadline time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waitUntil(deadline, func() bool { return !q.isWriting })
}

// DroppedBytes returns the number of bytes that were not written.
func (q *Queue) DroppedBytes() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.droppedBytes
}

func (q *Queue) enqueue(text []byte, capacity int) {
	if q.pending.Len()+len(text) > capacity {
		q.droppedBytes += int64(len(text))
		return
	}
	q.pending.Write(text)
	if len(text) > 0 {
		q.hasPartialLine = text[len(text)-1] != '\n'
	}
	if !q.isWriting {
		q.isWriting = true
		go q.drain()
	}
}

func (q *Queue) drain() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.pending.Len() > 0 {
		q.batch, q.pending = q.pending, q.batch
		q.isStalled = false
		q.progress.Broadcast()

		q.mu.Unlock()
		written, _ := q.writer.Write(q.batch.Bytes())
		q.mu.Lock()
		q.droppedBytes += int64(q.batch.Len() - written)
		q.batch.Reset()
	}
	q.isWriting = false
	q.progress.Broadcast()
}

// waitUntil blocks until isDone or deadline. The caller must hold q.mu, which is released during the wait.
func (q *Queue) waitUntil(deadline time.Time, isDone func() bool) bool {
	timedOut := false
	defer time.AfterFunc(time.Until(deadline), func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		timedOut = true
		q.progress.Broadcast()
	}).Stop()
	for !isDone() && !timedOut {
		q.progress.Wait()
	}
	return isDone()
}

package harness

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// Limits on the captured output, so that a flood cannot exhaust the test's memory.
const (
	maxLineBytes   = 64 << 10
	maxStreamBytes = 8 << 20
)

// ErrExited means that the entrypoint exited before the awaited event.
var ErrExited = errors.New("the entrypoint has exited")

// Line is one line of output, without its newline.
type Line struct {
	Time     time.Time // when it was read
	Text     string
	IsStderr bool
}

type outputCapture struct {
	onLine           func(Line)
	readers, writers []*os.File
	readerGroup      sync.WaitGroup

	mu        sync.Mutex
	lines     []Line
	byteCount int64
	isDrained bool
	changed   chan struct{}
}

func newOutputCapture(onLine func(Line)) *outputCapture {
	return &outputCapture{onLine: onLine, changed: make(chan struct{})}
}

// captureStream returns the file for one of the entrypoint's output streams: custom if it is set, or else a pipe that is captured.
func (o *outputCapture) captureStream(custom *os.File, stderr bool) (*os.File, error) {
	if custom != nil {
		return custom, nil
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	o.readers, o.writers = append(o.readers, reader), append(o.writers, writer)
	o.readerGroup.Go(func() {
		o.readStream(reader, stderr)
		_ = reader.Close()
	})
	return writer, nil
}

func (o *outputCapture) closeWriters() {
	for _, writer := range o.writers {
		_ = writer.Close()
	}
}

func (o *outputCapture) readStream(stream io.Reader, stderr bool) {
	reader := bufio.NewReaderSize(stream, maxLineBytes)
	for kept, continued := 0, false; ; {
		chunk, err := reader.ReadSlice('\n')
		keep := len(chunk) > 0 && !continued && kept < maxStreamBytes
		continued = errors.Is(err, bufio.ErrBufferFull)
		var line Line
		o.mu.Lock()
		o.byteCount += int64(len(chunk))
		if keep {
			line = Line{Time: time.Now(), Text: strings.TrimSuffix(string(chunk), "\n"), IsStderr: stderr}
			kept += len(chunk)
			o.lines = append(o.lines, line)
			o.notifyWaiters()
		}
		o.mu.Unlock()
		if keep && o.onLine != nil {
			o.onLine(line)
		}
		if err != nil && !continued {
			return
		}
	}
}

func (o *outputCapture) notifyWaiters() {
	close(o.changed)
	o.changed = make(chan struct{})
}

// drainStreams reads the remaining output. It sets a deadline because, without a PID namespace, an orphaned process may keep the
// pipes open.
func (o *outputCapture) drainStreams() {
	for _, reader := range o.readers {
		_ = reader.SetReadDeadline(time.Now().Add(2 * time.Second)) // it may be closed already
	}
	o.readerGroup.Wait()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.isDrained = true
	o.notifyWaiters()
}

// Lines returns the lines of both streams so far. Each line is truncated at 64 KiB, and each stream at 8 MiB.
func (o *outputCapture) Lines() []Line {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.lines)
}

// Output returns Lines as one string.
func (o *outputCapture) Output() string {
	var text strings.Builder
	for _, line := range o.Lines() {
		text.WriteString(line.Text + "\n")
	}
	return text.String()
}

// Stdout returns Output without the lines of stderr.
func (o *outputCapture) Stdout() string {
	var text strings.Builder
	for _, line := range o.Lines() {
		if !line.IsStderr {
			text.WriteString(line.Text + "\n")
		}
	}
	return text.String()
}

// OutputBytes returns the total size of the output, including truncated parts.
func (o *outputCapture) OutputBytes() int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.byteCount
}

// WaitLine returns the first past or future line for which match is true. It calls match once for each line, in order.
func (o *outputCapture) WaitLine(ctx context.Context, match func(Line) bool) (Line, error) {
	for seen := 0; ; {
		o.mu.Lock()
		fresh, ended, changed := o.lines[seen:], o.isDrained, o.changed
		o.mu.Unlock()
		if i := slices.IndexFunc(fresh, match); i >= 0 {
			return fresh[i], nil
		}
		if ended {
			return Line{}, ErrExited
		}
		seen += len(fresh)
		select {
		case <-changed:
		case <-ctx.Done():
			return Line{}, ctx.Err()
		}
	}
}

// MatchSubstring returns a predicate for the lines that contain text.
func MatchSubstring(text string) func(Line) bool {
	return func(line Line) bool { return strings.Contains(line.Text, text) }
}

// FormatTail returns the last lines with timestamps, for a failure message.
func (o *outputCapture) FormatTail() string {
	const keep = 200
	var text strings.Builder
	lines := o.Lines()
	for _, line := range lines[max(0, len(lines)-keep):] {
		fmt.Fprintf(&text, "%s %.600s\n", line.Time.Format("15:04:05.000"), line.Text)
	}
	return text.String()
}

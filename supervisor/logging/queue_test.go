package logging

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// sink takes its time over each write. Look at it only once the queue is flushed.
type sink struct {
	text  bytes.Buffer
	delay time.Duration
}

func (s *sink) Write(text []byte) (int, error) {
	time.Sleep(s.delay)
	return s.text.Write(text)
}

// flood relays a megabyte of numbered lines, and returns them.
func flood(q *Queue) string {
	var all strings.Builder
	for i := range 1 << 10 {
		line := fmt.Sprintf("%1023d\n", i)
		all.WriteString(line)
		q.Relay([]byte(line))
	}
	return all.String()
}

func flush(q *Queue) { q.Flush(time.Now().Add(24 * time.Hour)) }

func TestAWriterSlowerThanABurstLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		to := &sink{delay: stallTimeout / 2}
		q := NewQueue(to)
		sent := flood(q)
		flush(q)
		if to.text.String() != sent || q.DroppedBytes() != 0 {
			t.Errorf("%d of %d bytes arrived in order, and %d were dropped", to.text.Len(), len(sent), q.DroppedBytes())
		}
	})
}

func TestAStalledWriterHoldsUpARelayOnceAndOurOwnLogNever(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		to := &sink{delay: time.Hour}
		q, began := NewQueue(to), time.Now()
		sent := flood(q)
		const own = "our own line\n"
		_, _ = q.Write([]byte(own))
		if waited := time.Since(began); waited != stallTimeout {
			t.Errorf("held up for %s, want %s", waited, stallTimeout)
		}

		flush(q)
		got := to.text.String()
		if !strings.HasSuffix(got, "\n"+own) {
			t.Error("the flood crowded out our own line")
		}
		if q.DroppedBytes() == 0 || int(q.DroppedBytes())+len(got) != len(sent)+len(own) {
			t.Errorf("%d bytes written and %d counted as dropped, of %d", len(got), q.DroppedBytes(), len(sent)+len(own))
		}

		to.delay = stallTimeout / 2
		dropped := q.DroppedBytes()
		flood(q)
		flush(q)
		if q.DroppedBytes() != dropped {
			t.Error("it goes on dropping for a writer that has recovered")
		}
	})
}

func TestOurOwnLogIsBoundedToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		to := &sink{delay: time.Hour}
		q := NewQueue(to)
		for range 10_000 {
			_, _ = q.Write(append(bytes.Repeat([]byte("x"), 999), '\n'))
		}
		flush(q)
		if kept := to.text.Len(); kept > 2*(relayCapacity+reservedLogCapacity) || kept%1000 != 0 {
			t.Errorf("%d bytes were kept, want whole lines and at most two queues' worth", kept)
		}
	})
}

func TestFlushGivesUpAtItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue(&sink{delay: time.Hour})
		q.Relay([]byte("line\n"))
		deadline := time.Now().Add(time.Second)
		q.Flush(deadline)
		if !time.Now().Equal(deadline) {
			t.Errorf("it returned %s after the deadline", time.Since(deadline))
		}
		flush(q)
	})
}

type closedPipe struct{}

func (closedPipe) Write([]byte) (int, error) { return 0, syscall.EPIPE }

func TestWhatAWriterRefusesCountsAsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue(closedPipe{})
		sent := flood(q)
		flush(q)
		if q.DroppedBytes() != int64(len(sent)) {
			t.Errorf("%d of %d bytes count as dropped", q.DroppedBytes(), len(sent))
		}
	})
}

func TestOurOwnLineNeverJoinsAnUnfinishedOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		to := &sink{}
		q := NewQueue(to)
		q.Relay([]byte("Segmentation fa"))
		_, _ = q.Write([]byte("one\n"))
		_, _ = q.Write([]byte("two\n"))
		flush(q)
		if got := to.text.String(); got != "Segmentation fa\none\ntwo\n" {
			t.Errorf("got %q", got)
		}
	})
}

func TestTheReportIsOneLineOfJSONAtAnyLevelAndFormat(t *testing.T) {
	for _, asJSON := range []bool{false, true} {
		var out bytes.Buffer
		NewLog(&out, asJSON, slog.LevelError).WriteReport(json.RawMessage(`{"exit_code":7}`))
		if got := out.String(); !json.Valid(out.Bytes()) || !strings.Contains(got, `{"exit_code":7}`) || strings.Count(got, "\n") != 1 {
			t.Errorf("JSON log %t: got %q", asJSON, got)
		}
	}
}

func TestDurationsAreReadableAndNilErrorsLeftOut(t *testing.T) {
	var out bytes.Buffer
	NewLog(&out, true, slog.LevelInfo).Info("waited", "for", 90*time.Second+time.Microsecond, "error", error(nil))
	if got := out.String(); !strings.HasSuffix(got, `"msg":"waited","for":"1m30s"}`+"\n") {
		t.Errorf("got %q", got)
	}
}

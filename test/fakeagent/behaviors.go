package main

import (
	"bytes"
	"context"
	"math"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"onejob/test/fakeagent/behavior"
)

// selectBehaviors drops the behaviors that earlier launches have used up.
func (p *process) selectBehaviors(launch int) {
	p.launch = launch
	p.behaviors = slices.DeleteFunc(p.behaviors, func(q behavior.Behavior) bool { return q.LaunchLimit > 0 && launch > q.LaunchLimit })
	if q := p.findBehavior(behavior.KindTimeScale); q != nil {
		p.scale = q.Factor
	}
}

func (p *process) findBehavior(kind behavior.Kind) *behavior.Behavior {
	if i := slices.IndexFunc(p.behaviors, func(q behavior.Behavior) bool { return q.Kind == kind }); i >= 0 {
		return &p.behaviors[i]
	}
	return nil
}

func (p *process) has(kind behavior.Kind) bool { return p.findBehavior(kind) != nil }

// at applies the behaviors for a point in order, and reports whether the caller should continue.
func (p *process) at(ctx context.Context, point behavior.Point) bool {
	for _, q := range p.behaviors {
		if q.At != point {
			continue
		}
		switch q.Kind {
		case behavior.KindExit:
			p.endSession()
			os.Exit(int(q.Number))
		case behavior.KindCrash:
			dieOf(unix.SIGKILL)
		case behavior.KindHang:
			sleep(ctx, math.MaxInt64)
		case behavior.KindFreeze:
			time.Sleep(math.MaxInt64)
		case behavior.KindDelay:
			sleep(ctx, q.Duration)
		case behavior.KindUpdate:
			p.update(q.Duration)
		case behavior.KindRotateLog:
			p.rotateLog()
		case behavior.KindPrint:
			p.say("%s", q.Text)
		case behavior.KindConnectError:
			p.connectError("Connection refused")
		case behavior.KindFlood:
			flood(append(bytes.Repeat([]byte("x"), 127), '\n'), q.Number)
		case behavior.KindLongLine:
			flood([]byte("x"), q.Number)
		}
	}
	return ctx.Err() == nil
}

// flood prints size bytes of a repeated unit, the last of them a newline.
func flood(unit []byte, size int64) {
	block := bytes.Repeat(unit, 32<<10/len(unit))
	for size--; size > 0; size -= int64(len(block)) {
		_, _ = os.Stdout.Write(block[:min(size, int64(len(block)))])
	}
	_, _ = os.Stdout.WriteString("\n")
}

// Package behavior defines the behaviors that a test can inject into the fake listener and worker.
package behavior

import (
	"encoding/json"
	"time"
)

// The fake agent reads a list of behaviors, as [Encode] writes it, from both of these.
const (
	EnvVariable = "FAKEAGENT_BEHAVIORS"
	FileName    = ".fakeagent-behaviors" // in the agent's root directory
	// WorkerStartupVariable delays the first step by a duration. A real worker takes most of a second, during which onejob suspends it.
	WorkerStartupVariable = "FAKEAGENT_WORKER_STARTUP"
)

// ScaleVariable is a factor for all the vendor's delays and timeouts, as in [ScaleTime].
const ScaleVariable = "FAKEAGENT_TIME_SCALE"

// Point is a point in the fake agent's execution at which a behavior can be injected.
type Point string

// In the listener's run command.
const (
	Start         Point = "start"     // before any output or request
	Connected     Point = "connected" // after the "connecting" line, before the session is created
	Listening     Point = "listening" // after the "listening" line, before the first poll
	JobOffered    Point = "offered"   // after a job message is received
	JobAcquired   Point = "acquired"  // before the job's start line; on Azure the job is still only assigned
	JobAnnounced  Point = "running"   // after the start line, before the worker starts
	WorkerSpawned Point = "working"   // after the worker starts
	JobDone       Point = "done"      // after the worker exits and the result line is printed
)

// In configure and remove.
const (
	Configuring Point = "configuring" // before any request
	Registered  Point = "registered"  // after the record is created, before the identity files are written
	Saved       Point = "saved"       // after the identity files are written
	Removing    Point = "removing"    // before any request
)

// In the worker.
const (
	WorkerStart     Point = "worker-start"     // after the log file is created, before the first step
	WorkerReporting Point = "worker-reporting" // after the last step, before the result is reported
	WorkerReported  Point = "worker-reported"
)

// Kind is the type of a behavior.
type Kind string

// Each kind is documented at its constructor.
const (
	KindExit          Kind = "exit"
	KindCrash         Kind = "crash"
	KindHang          Kind = "hang"
	KindFreeze        Kind = "freeze"
	KindDelay         Kind = "pause"
	KindUpdate        Kind = "update"
	KindPrint         Kind = "print"
	KindConnectError  Kind = "connect-error"
	KindFlood         Kind = "flood"
	KindLongLine      Kind = "long-line"
	KindLateStartLine Kind = "late-start-line"
	KindNoResultLine  Kind = "no-result-line"
	KindDropSIGINT    Kind = "swallow-sigint"
	KindHangOnSIGINT  Kind = "hang-on-sigint"
	KindUpdaterFails  Kind = "updater-fails"
	KindMigrate       Kind = "migrate"
	KindGerman        Kind = "german"
	KindSilent        Kind = "silent"
	KindTrace         Kind = "trace"
	KindPreferNTLM    Kind = "prefer-ntlm"
	KindTimeScale     Kind = "time-scale"
	KindRotateLog     Kind = "rotate-log"
)

// Behavior is one injected behavior. It applies to every launch unless [Behavior.LimitToLaunches] limits it.
type Behavior struct {
	Kind        Kind          `json:"kind"`
	At          Point         `json:"at,omitempty"`
	Number      int64         `json:"number,omitempty"`
	Duration    time.Duration `json:"duration,omitempty"` // never scaled
	Factor      float64       `json:"factor,omitempty"`
	Text        string        `json:"text,omitempty"`
	LaunchLimit int           `json:"launches,omitempty"`
}

// LimitToLaunches limits the behavior to the first n launches in a directory. Each command (run, configure, remove) is counted
// separately, and a worker uses its listener's count.
func (b Behavior) LimitToLaunches(n int) Behavior {
	b.LaunchLimit = n
	return b
}

// Encode returns the content for [EnvVariable] or [FileName].
func Encode(behaviors ...Behavior) string {
	text, _ := json.Marshal(behaviors) // plain values always encode
	return string(text)
}

// Decode reverses [Encode].
func Decode(text string) (behaviors []Behavior, err error) {
	if text != "" {
		err = json.Unmarshal([]byte(text), &behaviors)
	}
	return behaviors, err
}

// ExitAt deletes the session and exits with code.
func ExitAt(at Point, code int) Behavior {
	return Behavior{Kind: KindExit, At: at, Number: int64(code)}
}

// CrashAt kills the process with SIGKILL, so its session is not deleted.
func CrashAt(at Point) Behavior { return Behavior{Kind: KindCrash, At: at} }

// HangAt blocks until a stop signal.
func HangAt(at Point) Behavior { return Behavior{Kind: KindHang, At: at} }

// FreezeAt blocks, and ignores stop signals.
func FreezeAt(at Point) Behavior { return Behavior{Kind: KindFreeze, At: at} }

// DelayAt blocks for delay, or until a stop signal.
func DelayAt(at Point, delay time.Duration) Behavior {
	return Behavior{Kind: KindDelay, At: at, Duration: delay}
}

// UpdateAt self-updates at Listening or JobDone. The listener exits with 4 (3 outside one-job mode) and starts a script that waits
// until the listener is reaped, sleeps for duration, replaces bin and writes the vendor's marker file. Without LimitToLaunches,
// every launch updates.
func UpdateAt(at Point, duration time.Duration) Behavior {
	return Behavior{Kind: KindUpdate, At: at, Duration: duration}
}

// FailUpdater makes the update script fail. Azure's marker file then reports the failure, and GitHub's is not written.
func FailUpdater() Behavior { return Behavior{Kind: KindUpdaterFails} }

// RotateLogAt continues the diagnostic log in a new file, as the agents do after 8 MiB.
func RotateLogAt(at Point) Behavior { return Behavior{Kind: KindRotateLog, At: at} }

// PrintAt prints a line on stdout.
func PrintAt(at Point, line string) Behavior { return Behavior{Kind: KindPrint, At: at, Text: line} }

// PrintConnectErrorAt prints the vendor's connect error, and then continues normally without a recovery message.
func PrintConnectErrorAt(at Point) Behavior { return Behavior{Kind: KindConnectError, At: at} }

// FloodAt prints size bytes in short lines.
func FloodAt(at Point, size int64) Behavior { return Behavior{Kind: KindFlood, At: at, Number: size} }

// PrintLongLineAt prints size bytes in one line.
func PrintLongLineAt(at Point, size int64) Behavior {
	return Behavior{Kind: KindLongLine, At: at, Number: size}
}

// DelayStartLine starts the worker on time, and prints the job's start line after delay.
func DelayStartLine(delay time.Duration) Behavior {
	return Behavior{Kind: KindLateStartLine, Duration: delay}
}

// OmitResultLine omits the job's result line, as a listener does after a timeout on its channel to the worker.
func OmitResultLine() Behavior { return Behavior{Kind: KindNoResultLine} }

// DropSIGINT ignores the first n SIGINTs.
func DropSIGINT(n int) Behavior { return Behavior{Kind: KindDropSIGINT, Number: int64(n)} }

// IgnoreSIGINT ignores every SIGINT.
func IgnoreSIGINT() Behavior { return DropSIGINT(1 << 30) }

// HangOnSIGINT prints the exit message and accepts no more jobs, but never exits.
func HangOnSIGINT() Behavior { return Behavior{Kind: KindHangOnSIGINT} }

// MigrateIdentity makes GitHub's listener write the migrated identity files, which then override any new identity.
func MigrateIdentity() Behavior { return Behavior{Kind: KindMigrate} }

// UseGermanLocale translates the listener's lines, as a German locale does on Azure.
func UseGermanLocale() Behavior { return Behavior{Kind: KindGerman} }

// PreferNTLM makes Azure's agent send its proxy no password unless Basic is forced, as when the proxy also offers NTLM.
func PreferNTLM() Behavior { return Behavior{Kind: KindPreferNTLM} }

// SuppressOutput prints none of the listener's lines.
func SuppressOutput() Behavior { return Behavior{Kind: KindSilent} }

// EnableTrace repeats each line as a trace, as ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT does.
func EnableTrace() Behavior { return Behavior{Kind: KindTrace} }

// ScaleTime multiplies the vendor's retry delays, HTTP timeouts and step cancellation timeouts by factor.
func ScaleTime(factor float64) Behavior { return Behavior{Kind: KindTimeScale, Factor: factor} }

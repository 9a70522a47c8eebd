// Package early makes the Go runtime queue stop signals as soon as any onejob code runs. Until then, signal n makes
// PID 1 exit with code 128+n. The program must then call proc.CatchSignals, which receives the queued signals.
//
// It has no imports. With an import of os/signal, Go would initialise it after almost every other package.
package early

import _ "unsafe" // for go:linkname

//go:linkname enable os/signal.signal_enable
func enable(signal uint32)

func init() {
	const sigTERM, sigINT, sigHUP, sigQUIT = 15, 2, 1, 3
	for _, signal := range []uint32{sigTERM, sigINT, sigHUP, sigQUIT} {
		enable(signal)
	}
}

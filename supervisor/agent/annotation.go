package agent

import (
	"slices"
	"strings"
	"time"

	"onejob/supervisor/linux/proc"
)

// annotationTimeout limits WriteJobAnnotation, which takes about 1 ms unless there are very many processes.
const annotationTimeout = 50 * time.Millisecond

// WriteJobAnnotation implements lifecycle.Runtime. It is safe for concurrent use, and must precede a signal to the step.
func (m *ProcessManager) WriteJobAnnotation(text string) {
	m.runWithTimeout(annotationTimeout, func() {
		if !m.tryWriteAnnotation(proc.ListProcesses(), text) {
			m.Log.Debug("cannot write to the job's log, because no step is running", "line", text)
		}
	})
}

// tryWriteAnnotation writes text, as an error command, to the output of the last of candidates that is a step.
func (m *ProcessManager) tryWriteAnnotation(candidates []proc.Entry, text string) (isWritten bool) {
	worker := m.worker.process.Load()
	// The worker parses a command only at the start of a line, and the step may have written a partial line.
	line := "\n" + m.Profile.ErrorAnnotationPrefix + strings.Join(strings.Fields(text), " ") + "\n"
	for _, process := range slices.Backward(candidates) {
		if !isWritten && worker != nil && process.ParentPid == worker.Pid {
			m.Layout.User.ImpersonateDuringJob(func() { isWritten = proc.WriteToChildOutput(process, line) })
		}
	}
	return isWritten
}

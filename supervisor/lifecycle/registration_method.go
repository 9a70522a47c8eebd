package lifecycle

import (
	"cmp"

	"onejob/supervisor/provider"
)

const reasonRegistrationRejected = "the listener cannot use the registration"

// switchRegistrationMethod reports whether the listener has rejected a registration, and the service has switched to another
// method. A failure other than ExitRejected can be transient, so it counts only after an earlier failed attempt.
func (s *Supervisor) switchRegistrationMethod() bool {
	switchMethod := s.service.capabilities.SwitchRegistrationMethod
	process := s.listener.listenerProcess
	if switchMethod == nil || s.listener.isOutputRecognized || !process.hasFailed() || process.hasExitedWith(provider.ExitUpdating) {
		return false
	}
	isRejected := process.hasExitedWith(provider.ExitRejected) || s.retries.attemptCount > 0 && s.probeBroker() == nil
	return isRejected && s.isAwaitingJob() && switchMethod(cmp.Or(process.connectError, process.describeExit()))
}

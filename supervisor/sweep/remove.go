package sweep

import (
	"cmp"
	"context"
	"time"

	"onejob/supervisor/provider"
	"onejob/supervisor/retry"
)

// abortedSuffix is appended to the Reason of each stale agent that an aborted sweep did not remove.
const abortedSuffix = "; the sweep ended first"

func (s *Sweeper) removeStaleAgents(ctx context.Context, results []Result) error {
	staleCount := CountResults(results, NotRemoved)
	if staleCount == 0 {
		return nil
	}
	var interval time.Duration
	if s.RemovalsPerMinute > 0 {
		interval = time.Minute / time.Duration(s.RemovalsPerMinute)
	}
	s.Log.Info("removing", "agents", staleCount, "takes_at_least", interval*time.Duration(staleCount-1))

	var fatalErr error
	var doneCount int
	nextRemovalAt := time.Now()
	for i := range results {
		result := &results[i]
		if result.Action != NotRemoved {
			continue
		}
		if fatalErr == nil {
			fatalErr = cmp.Or(retry.Sleep(ctx, time.Until(nextRemovalAt)), ctx.Err())
		}
		if fatalErr != nil {
			result.Reason += abortedSuffix
			continue
		}
		err := s.callWithRetry(ctx, callTimeout, func(attemptCtx context.Context) error {
			nextRemovalAt = time.Now().Add(interval)
			return s.removeAgent(attemptCtx, result)
		})
		switch {
		case err == nil:
		case ctx.Err() != nil:
			result.Reason += abortedSuffix
			fatalErr = ctx.Err()
		case provider.IsKind(err, provider.Unexpected):
			result.Reason = err.Error()
		default: // every later removal would fail in the same way
			result.Reason = err.Error()
			fatalErr = err
		}
		doneCount++
		s.logProgress("sweeping", "done", doneCount, "of", staleCount)
	}
	return fatalErr
}

// removeAgent reads the agent again before it removes it, because the agent may have come online since the list.
func (s *Sweeper) removeAgent(ctx context.Context, result *Result) error {
	agent, err := s.Service.GetAgent(ctx, result.ID)
	if err == nil {
		if current := s.classifyAgent(agent); current.staleness != stale {
			s.keepAgent(result, "checked again before removal: "+current.Reason)
			return nil
		}
		// Only the response shows whether the agent was removed, so a stop does not cancel the request immediately.
		removeCtx, cancel := withCancelDelay(ctx, stopGracePeriod)
		defer cancel()
		err = s.Service.Remove(removeCtx, result.ID)
	}
	if provider.IsKind(err, provider.NotFound) && s.NotFoundMayMeanForbidden {
		err = s.confirmAgentRemoval(ctx, result, err)
	}
	switch {
	case err == nil:
		result.Action = Removed
	case provider.IsKind(err, provider.NotFound):
		result.Action = Removed
		result.Reason += "; already gone"
	case provider.IsKind(err, provider.AgentBusy):
		s.keepAgent(result, "the service reports that it is busy")
	default:
		return err
	}
	return nil
}

// confirmAgentRemoval returns NotFound only if the list also omits the agent. A credential that has lost its access
// receives notFoundErr too.
func (s *Sweeper) confirmAgentRemoval(ctx context.Context, result *Result, notFoundErr error) error {
	agent, err := s.Service.FindAgent(ctx, result.Name)
	if err != nil {
		return err
	}
	if agent.ID == result.ID {
		return provider.Errorf(provider.Unexpected, "%s, but the service still lists it", notFoundErr)
	}
	return notFoundErr
}

// keepAgent keeps an agent that is no longer stale, and resets its offline duration.
func (s *Sweeper) keepAgent(result *Result, reason string) {
	result.Action = Kept
	result.Reason = reason
	delete(s.offlineSince, result.ID)
}

// withCancelDelay returns a context that has the deadline of ctx, and is cancelled delay after ctx is.
func withCancelDelay(ctx context.Context, delay time.Duration) (context.Context, context.CancelFunc) {
	deadline, _ := ctx.Deadline() // every call has one
	delayedCtx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
	stop := context.AfterFunc(ctx, func() {
		_ = retry.Sleep(delayedCtx, delay) // an error means that delayedCtx is already done
		cancel()
	})
	return delayedCtx, func() {
		stop()
		cancel()
	}
}

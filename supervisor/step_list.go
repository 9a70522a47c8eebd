package supervisor

import (
	"context"
	"slices"
	"sync/atomic"

	"onejob/supervisor/container/preflight"
)

// setupStep is one step of preparing the container for the agent. Any of its functions may be nil.
type setupStep struct {
	// Name is printed by "onejob check".
	Name string
	// Run executes the step. If it returns an error, no agent is registered.
	Run func(context.Context) error
	// Check reports what Run would do and whether it would fail, and leaves the container unchanged.
	Check func(context.Context) []preflight.Result
	// Stop terminates what Run started, after the agent's removal. It is called even if Run was not, or has not returned.
	Stop func(context.Context)
}

// stepList implements agent.Setup.
type stepList []setupStep

// Run executes the steps in order, until one fails or ctx is cancelled.
func (l stepList) Run(ctx context.Context) error {
	for _, step := range l {
		if step.Run != nil && ctx.Err() == nil {
			if err := step.Run(ctx); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// trackProgress returns steps that each store their name in stepName before they run.
func (l stepList) trackProgress(stepName *atomic.Value) stepList {
	tracked := slices.Clone(l)
	for index, step := range l {
		if step.Run != nil {
			tracked[index].Run = func(ctx context.Context) error {
				stepName.Store(step.Name)
				return step.Run(ctx)
			}
		}
	}
	return tracked
}

// Stop stops the steps in reverse order.
func (l stepList) Stop(ctx context.Context) {
	for _, step := range slices.Backward(l) {
		if step.Stop != nil {
			step.Stop(ctx)
		}
	}
}

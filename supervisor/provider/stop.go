package provider

import "context"

type stopContextKey struct{}

// WithStopContext adds graceful cancellation to a call that modifies the service. Once stop is done, an unsent request
// fails immediately with HadNoEffect. A sent request continues, because only its response shows its effect.
func WithStopContext(ctx, stop context.Context) context.Context {
	return context.WithValue(ctx, stopContextKey{}, stop)
}

// StopContextFrom returns the stop context of WithStopContext, or a context that is never done.
func StopContextFrom(ctx context.Context) context.Context {
	if stop, ok := ctx.Value(stopContextKey{}).(context.Context); ok {
		return stop
	}
	return context.Background()
}

package supervisor

import (
	"context"
	"log/slog"
	"time"

	"github.com/oklog/run"

	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
	"onejob/supervisor/retry"
	"onejob/supervisor/status"
	"onejob/supervisor/status/metrics"
	"onejob/supervisor/sweep"
)

// SweepOptions are the options of Sweep.
type SweepOptions struct {
	sweep.Options
	// Interval is the delay between two sweeps, or provider.NoTimeout for a single sweep.
	Interval time.Duration
	// IsRateUnlimited disables the platform's default for RemovalsPerMinute.
	IsRateUnlimited bool
	// OnResults is called after each sweep that listed the pool.
	OnResults func([]sweep.Result, provider.APIUsage)
}

// Sweep removes stale registrations, once or every options.Interval until ctx is cancelled. It logs every error.
// It returns the results of the last sweep, and the error that made it stop, if any.
func Sweep(ctx context.Context, cfg *Config, options SweepOptions, log *slog.Logger) (results []sweep.Result, err error) {
	capabilities := cfg.OpenService(log).Capabilities()
	api := capabilities.API
	if api == nil {
		err := hint.Wrap(provider.Errorf(provider.InvalidConfig, "a sweep needs the REST API, which this credential cannot access"), "set ONEJOB_TOKEN, or configure a GitHub App")
		log.Error("sweep failed", "error", err)
		return nil, err
	}
	profile := cfg.Platform.Profile()
	options.NeedsPlaceholder = profile.NeedsPlaceholder
	options.NotFoundMayMeanForbidden = capabilities.NotFoundMayMeanForbidden
	if options.RemovalsPerMinute == 0 && !options.IsRateUnlimited {
		options.RemovalsPerMinute = profile.RemovalsPerMinute
	}
	sweeper := &sweep.Sweeper{Options: options.Options, Service: api, Log: log}
	collector := &metrics.SweepCollector{Build: metrics.BuildInfo{Version: cfg.version, Platform: profile.Name}, GetUsage: api.Usage}
	isSingleSweep := options.Interval == provider.NoTimeout
	sweepOnce := func() (err error) {
		results, err = sweeper.Sweep(ctx, isSingleSweep)
		collector.RecordSweep(results, err)
		if err != nil && ctx.Err() == nil {
			log.Error("sweep failed", "error", err)
		}
		if results != nil {
			options.OnResults(results, api.Usage())
		}
		return err
	}
	if isSingleSweep {
		err = sweepOnce()
		return results, err
	}

	var group run.Group
	group.Add(func() error { return repeatSweep(ctx, options.Interval, sweepOnce) }, func(error) {})
	// A failure to listen is not fatal: an agent in the same network namespace may use the same ONEJOB_LISTEN.
	if server, err := status.ListenTCP(cfg.Settings.ListenAddress); err != nil {
		log.Warn("sweeping without metrics", "error", err)
	} else {
		group.Add(func() error { return server.Serve(status.NewSweepHandler(collector)) }, func(error) { server.Close(0) })
	}
	err = group.Run()
	return results, err
}

// repeatSweep calls sweepOnce every interval, and returns nil when ctx is cancelled. It returns an error only if the
// first call shows that no sweep can succeed.
func repeatSweep(ctx context.Context, interval time.Duration, sweepOnce func() error) error {
	err := sweepOnce()
	if provider.IsKind(err, provider.InvalidConfig) || provider.IsKind(err, provider.Unauthorized) {
		return err
	}
	for retry.Sleep(ctx, interval) == nil {
		_ = sweepOnce() // it logs its error, and the next sweep retries
	}
	return nil
}

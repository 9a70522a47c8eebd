package supervisor

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"path/filepath"

	"onejob/supervisor/agent/install"
	"onejob/supervisor/hint"
	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/driver"
	"onejob/supervisor/retry"
)

// Install downloads the agent into the configured directory, and returns its version. If service is not nil and the
// settings name no version, the service chooses the package.
func Install(ctx context.Context, cfg *Config, service driver.Service, log *slog.Logger) (version string, err error) {
	dir := cmp.Or(cfg.Settings.AgentDir, ".")
	_ = os.MkdirAll(dir, 0o755) // install.Run reports a missing directory
	lock, isLocked := fsutil.TryLock(filepath.Join(dir, fsutil.LockFileName))
	if !isLocked {
		err := provider.Errorf(provider.InvalidConfig, "cannot install in %s: another onejob is running or installing an agent there", dir)
		return "", hint.Wrap(err, "stop it first, or use a separate directory for each agent")
	}
	defer lock.Release()
	return install.Run(ctx, cfg.newTransport(), cfg.newPackageSource(service, log), cfg.newInstallRequest(dir), log)
}

func (c *Config) newInstallRequest(dir string) install.Request {
	return install.Request{Dir: dir, Version: c.Settings.AgentVersion, Mirror: c.Settings.AgentMirror, SHA256: c.Settings.AgentSHA256}
}

// newPackageSource returns the platform's package source. If service has an API, the source queries it, with retries,
// for the package to download.
func (c *Config) newPackageSource(service driver.Service, log *slog.Logger) driver.PackageSource {
	source := c.Platform.PackageSource()
	if service != nil {
		source = service.PackageSource()
	}
	if getOfferedPackage := source.GetOfferedPackage; getOfferedPackage != nil {
		source.GetOfferedPackage = func(ctx context.Context) (offer driver.Package, err error) {
			err = retry.Do(ctx, log, c.Settings.Timeouts.Connect, c.Settings.Timeouts.Outage, func(ctx context.Context) (err error) {
				offer, err = getOfferedPackage(ctx)
				return err
			})
			return offer, err
		}
	}
	return source
}

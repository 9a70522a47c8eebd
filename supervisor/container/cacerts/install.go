package cacerts

import (
	"context"
	"log/slog"

	"onejob/supervisor/config"
	"onejob/supervisor/linux/privilege"
	"onejob/supervisor/linux/proc"
)

// Installer installs CA certificates for the agent and its jobs.
type Installer struct {
	// Certificates is PEM, and may be empty.
	Certificates []byte
	Settings     *config.Settings
	// User is the user of the jobs.
	User   *privilege.User
	Reaper *proc.Reaper
	Log    *slog.Logger
}

// Install updates the system's CA store if ONEJOB_UPDATE_CA_CERTS is set, and writes the bundle file in agentDir.
// A failed update is only logged, because the bundle needs no root.
func (i Installer) Install(ctx context.Context, agentDir string) error {
	switch err := i.updateSystemStore(ctx); {
	case err != nil && len(i.Certificates) > 0:
		i.Log.Info("cannot update the system's CA store, so jobs get the certificates through SSL_CERT_FILE and similar variables", "error", err)
	case err != nil:
		i.Log.Warn("cannot update the system's CA store", "error", err, "hint", "name the certificates in ONEJOB_CA_FILE, which needs neither root nor sudo")
	}
	if len(i.Certificates) == 0 {
		return nil
	}
	return writeBundle(agentDir, i.Certificates)
}

func (i Installer) updateSystemStore(ctx context.Context) error {
	if !i.Settings.UpdateCACerts {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, i.Settings.HookTimeout)
	defer cancel()
	tool := "update-ca-certificates"
	if _, err := i.User.FindTrustedExecutable("update-ca-trust"); err == nil {
		tool = "update-ca-trust"
	}
	_, err := i.User.RunAsRoot(ctx, i.Reaper, tool)
	return err
}

package layout

import (
	"onejob/supervisor/config"
	"onejob/supervisor/container/docker/dockerapi"
	"onejob/supervisor/linux/privilege"
	"onejob/supervisor/provider/driver"
)

// resolveUser returns the user that ONEJOB_USER names. It returns onejob's own if that is unset or invalid.
func resolveUser(settings *config.Settings, profile driver.Profile, diagnostics *config.Diagnostics) *privilege.User {
	user, err := privilege.ResolveUser(settings.User)
	if network, address := dockerapi.ParseAddress(settings.Env); network == "unix" {
		user.DockerSocket = address
	}
	// The vendors' scripts reject root unless AllowRootVariable is set, which some replaced entrypoints did themselves.
	switch {
	case err != nil:
		diagnostics.Errorf(settings.Source("USER"), "%w", err)
	case user.UID() != 0, settings.Env.Get(profile.AllowRootVariable) != "":
	case settings.Legacy.AllowRootSource != "":
		diagnostics.Warnf("ONEJOB_USER", "jobs run as root, as they did with the entrypoint script that reads %s", settings.Legacy.AllowRootSource).
			WithHint("name a user to run them as, or set %s=1 to accept this", profile.AllowRootVariable)
	default:
		diagnostics.Errorf("ONEJOB_USER", "the agent would run as root").
			WithHint("name a user to run it as, start the container as one, or set %s=1", profile.AllowRootVariable)
	}
	return user
}

package install

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"onejob/supervisor/provider"
	"onejob/supervisor/provider/driver"
)

// Upgrade replaces installedVersion, which the service rejects, with the latest release. It ignores request.Version
// and request.SHA256, because they describe the installed agent.
func Upgrade(ctx context.Context, transport http.RoundTripper, source driver.PackageSource, request Request, installedVersion string, log *slog.Logger) error {
	client := downloader{transport: transport, log: log}
	_, err := installPackage(ctx, client, source, request, func() (driver.Package, error) {
		pkg, err := resolvePackage(ctx, client, source, Request{})
		switch {
		case err != nil:
			return driver.Package{}, err
		case slices.Compare(splitVersion(pkg.Version), splitVersion(installedVersion)) <= 0:
			return driver.Package{}, provider.Errorf(provider.VersionUnsupported, "there is no agent newer than %s: the service offers %s", installedVersion, pkg.Version)
		case request.Mirror != "":
			return resolveFromMirror(ctx, client, source, Request{Version: pkg.Version, Mirror: request.Mirror, SHA256: pkg.SHA256})
		}
		return pkg, nil
	})
	return err
}

// splitVersion returns the numbers in version. An invalid part becomes 0, so an unknown version sorts first.
func splitVersion(version string) (parts []int) {
	for part := range strings.SplitSeq(version, ".") {
		number, _ := strconv.Atoi(part)
		parts = append(parts, number)
	}
	return parts
}

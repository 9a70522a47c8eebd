// Package install downloads a vendor's agent, verifies it and unpacks it.
package install

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/driver"
)

const maxPackageBytes = 2 << 30

// Request describes an install.
type Request struct {
	// These are ONEJOB_AGENT_DIR, _VERSION, _MIRROR and _SHA256. An empty field is unset.
	Dir, Version, Mirror, SHA256 string
	// UseCache keeps the archive in Dir, and skips the download if the kept archive has the expected checksum.
	UseCache bool
}

// Run installs the agent in request.Dir, which the caller must have locked. It replaces an existing agent and keeps other
// files. The listener is installed last, so if it exists the agent is complete, even after a SIGKILL.
//
// A package that fails verification or is invalid gives an error of kind provider.Unexpected.
func Run(ctx context.Context, transport http.RoundTripper, source driver.PackageSource, request Request, log *slog.Logger) (version string, err error) {
	normalized, validationErrors := request.Normalize()
	if len(validationErrors) > 0 {
		return "", errors.Join(validationErrors...)
	}
	client := downloader{transport: transport, log: log}
	return installPackage(ctx, client, source, request, func() (driver.Package, error) { return resolvePackage(ctx, client, source, normalized) })
}

// installPackage installs the package that resolve returns. It checks request.Dir first, because resolve sends requests.
func installPackage(ctx context.Context, client downloader, source driver.PackageSource, request Request, resolve func() (driver.Package, error)) (version string, err error) {
	staging, err := openStagingArea(request.Dir)
	if err != nil {
		return "", err
	}
	defer staging.close()

	pkg, err := resolve()
	if err != nil {
		return "", err
	}
	archive, err := staging.createArchive()
	if err != nil {
		return "", err
	}
	defer func() { _ = archive.Close() }()

	cachePath := filepath.Join(request.Dir, cacheFileName)
	isCached := request.UseCache && copyVerified(pkg, archive, func(consume func(io.Reader) error) error { return readCache(cachePath, consume) }) == nil
	if !isCached {
		if err := downloadPackage(ctx, client, pkg, archive); err != nil {
			return "", err
		}
	}
	client.log.Info("unpacking the agent", "sha256", pkg.SHA256)
	if err := staging.unpackArchive(ctx, archive, source.ListenerPath); err != nil {
		return "", err
	}
	if err := staging.publishAgent(source.ListenerPath, client.log); err != nil {
		return "", err
	}
	if request.UseCache && !isCached {
		writeCache(cachePath, archive)
	}
	client.log.Info("installed the agent", "version", pkg.Version, "dir", request.Dir)
	return pkg.Version, nil
}

func downloadPackage(ctx context.Context, client downloader, pkg driver.Package, archive *os.File) error {
	client.log.Info("downloading the agent", "version", pkg.Version, "url", redactURL(pkg.URL))
	client.token = pkg.DownloadToken
	return copyVerified(pkg, archive, func(consume func(io.Reader) error) error {
		return client.streamURL(ctx, pkg.URL, maxPackageBytes, consume)
	})
}

// copyVerified writes to archive, whose offset stays 0, the last body that read passes to consume.
// It verifies the checksum of pkg before anything is unpacked.
func copyVerified(pkg driver.Package, archive *os.File, read func(consume func(io.Reader) error) error) error {
	digest := sha256.New()
	err := read(func(body io.Reader) error {
		digest.Reset()
		if err := archive.Truncate(0); err != nil {
			return err
		}
		_, err := io.Copy(io.MultiWriter(io.NewOffsetWriter(archive, 0), digest), body)
		return err
	})
	if err != nil {
		return err
	}
	actual := hex.EncodeToString(digest.Sum(nil))
	if !slices.Contains(strings.Split(pkg.SHA256, ","), actual) {
		return hint.Wrap(provider.Errorf(provider.Unexpected, "cannot verify %s: its SHA-256 is %s, not %s", redactURL(pkg.URL), actual, pkg.SHA256),
			"check that the checksum is for this version and architecture")
	}
	return nil
}

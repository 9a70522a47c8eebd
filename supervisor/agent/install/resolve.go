package install

import (
	"context"
	"encoding/json"
	"net/url"
	"path"

	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/driver"
)

const pinPackageHint = "set ONEJOB_AGENT_VERSION and ONEJOB_AGENT_SHA256 to skip the release lookup"

// resolvePackage returns the package to download for request. The result always has a checksum.
func resolvePackage(ctx context.Context, client downloader, source driver.PackageSource, request Request) (driver.Package, error) {
	switch {
	case request.Mirror != "":
		return resolveFromMirror(ctx, client, source, request)
	case request.SHA256 != "":
		return driver.Package{Version: request.Version, URL: source.DownloadURL(request.Version, source.FileName(request.Version)), SHA256: request.SHA256}, nil
	case request.Version != "":
		return resolveFromRelease(ctx, client, source, "tags/v"+request.Version)
	case source.GetOfferedPackage != nil:
		return resolveFromService(ctx, client, source)
	default:
		return resolveFromRelease(ctx, client, source, "latest")
	}
}

func resolveFromMirror(ctx context.Context, client downloader, source driver.PackageSource, request Request) (driver.Package, error) {
	mirror, err := url.Parse(request.Mirror)
	if err != nil {
		return driver.Package{}, err
	}
	fileName := source.FileName(request.Version)
	pkg := driver.Package{Version: request.Version, URL: mirror.JoinPath(fileName).String(), SHA256: request.SHA256}
	if pkg.SHA256 != "" {
		return pkg, nil
	}
	rawURL := mirror.JoinPath(fileName + ".sha256").String()
	text, err := client.getDocument(ctx, rawURL)
	if err != nil {
		return driver.Package{}, err
	}
	checksum, ok := findChecksum(string(text))
	if !ok {
		return driver.Package{}, hint.Wrap(provider.Errorf(provider.Unexpected, "%s does not contain exactly one SHA-256", redactURL(rawURL)),
			"correct that file, or set ONEJOB_AGENT_SHA256")
	}
	pkg.SHA256 = checksum
	return pkg, nil
}

func resolveFromRelease(ctx context.Context, client downloader, source driver.PackageSource, releasePath string) (driver.Package, error) {
	release, err := getRelease(ctx, client, source.ReleasesURL+"/"+releasePath)
	if err != nil {
		return driver.Package{}, err
	}
	fileName := source.FileName(release.version)
	checksum, err := release.lookupChecksum(fileName)
	return driver.Package{Version: release.version, URL: source.DownloadURL(release.version, fileName), SHA256: checksum}, err
}

func resolveFromService(ctx context.Context, client downloader, source driver.PackageSource) (driver.Package, error) {
	pkg, err := source.GetOfferedPackage(ctx)
	if err != nil {
		return driver.Package{}, err
	}
	version, ok := parseVersion(pkg.Version)
	if !ok || !isHTTPURL(pkg.URL) {
		return driver.Package{}, hint.Wrap(provider.Errorf(provider.Unexpected, "the service returned an agent package without a valid version or URL"),
			"set ONEJOB_AGENT_VERSION")
	}
	pkg.SHA256, ok = parseChecksum(pkg.SHA256)
	if ok {
		return pkg, nil
	}
	// The service omitted the checksum, so read it from the release notes.
	release, err := getRelease(ctx, client, source.ReleasesURL+"/tags/v"+version)
	if err != nil {
		return driver.Package{}, err
	}
	pkg.SHA256, err = release.lookupChecksum(path.Base(redactURL(pkg.URL)))
	return pkg, err
}

type release struct{ version, notes string }

func getRelease(ctx context.Context, client downloader, rawURL string) (release, error) {
	document, err := client.getDocument(ctx, rawURL)
	if err != nil {
		return release{}, err
	}
	parsed, ok := parseRelease(document)
	if !ok {
		return release{}, hint.Wrap(provider.Errorf(provider.Unexpected, "the response from %s is not a release", redactURL(rawURL)), pinPackageHint)
	}
	return parsed, nil
}

func parseRelease(document []byte) (release, bool) {
	var fields struct {
		Tag  string `json:"tag_name"`
		Body string `json:"body"`
	}
	if json.Unmarshal(document, &fields) != nil {
		return release{}, false
	}
	version, ok := parseVersion(fields.Tag)
	return release{version, fields.Body}, ok
}

func (r release) lookupChecksum(fileName string) (string, error) {
	checksum, ok := findFileChecksum(fileName, r.notes)
	if !ok {
		return "", hint.Wrap(provider.Errorf(provider.Unexpected, "cannot verify %s: the release notes contain no checksum for it", fileName), pinPackageHint)
	}
	return checksum, nil
}

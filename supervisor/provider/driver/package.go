package driver

import "context"

// Package is one published build of an agent.
type Package struct {
	Version, URL string
	// SHA256 is a comma-separated list of checksums, of which one must match.
	SHA256 string
	// DownloadToken is a short-lived token for URL, or "" if the server requires none.
	DownloadToken string
}

// PackageSource locates a platform's agent packages.
type PackageSource struct {
	// ReleasesURL is the GitHub REST URL of the repository's releases.
	ReleasesURL string
	// FileName returns the package's file name for this operating system and architecture.
	FileName func(version string) string
	// DownloadURL returns the package's public URL.
	DownloadURL func(version, fileName string) string
	// GetOfferedPackage queries the configured service for its current package. It is nil without an access token.
	GetOfferedPackage func(context.Context) (Package, error)
	// ListenerPath is a relative path that every complete package contains.
	ListenerPath string
}

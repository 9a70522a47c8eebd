package sim

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
)

// Package is a downloadable agent. The same archive is offered for each architecture.
type Package struct {
	Version string
	Archive []byte // a tar.gz
	// SHA256 is the checksum to announce; the true one if empty.
	SHA256 string
	// Token, if set, comes with GitHub's offer, and a download needs it.
	Token string
}

var architectures = []string{"x64", "arm64"}

func (c *core) PublishPackage(p Package) {
	if p.SHA256 == "" {
		p.SHA256 = fmt.Sprintf("%x", sha256.Sum256(p.Archive))
	}
	defer c.write()()
	c.published = &p
}

func (c *core) MirrorURL() string { return c.api.url + "/mirror" }

func (c *core) packageFile(architecture string) string {
	product := "vsts-agent"
	if c.platform == PlatformGitHub {
		product = "actions-runner"
	}
	return fmt.Sprintf("%s-linux-%s-%s.tar.gz", product, architecture, c.published.Version)
}

// offeredArchitectures is empty until a package is published.
func (c *core) offeredArchitectures() []string {
	if c.published == nil {
		return nil
	}
	return architectures
}

func (c *core) download(req *request) reply {
	file, checksum := strings.CutSuffix(req.PathValue("file"), ".sha256")
	for _, architecture := range c.offeredArchitectures() {
		if file != c.packageFile(architecture) {
			continue
		}
		if token := c.published.Token; token != "" && req.Header.Get("Authorization") != "Bearer "+token {
			return reply{status: http.StatusUnauthorized}
		}
		if checksum {
			return ok(fmt.Appendf(nil, "%s  %s\n", c.published.SHA256, file)).with("Content-Type", "text/plain")
		}
		return ok(c.published.Archive).with("Content-Type", "application/octet-stream")
	}
	return reply{status: http.StatusNotFound}
}

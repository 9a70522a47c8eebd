package azure

import (
	"errors"
	"net/url"
	"slices"
	"strings"

	"onejob/supervisor/config"
	"onejob/supervisor/hint"
)

// collectionURL is the URL of an organisation in Azure DevOps Services, or of a collection in Azure DevOps Server.
type collectionURL struct {
	origin       url.URL
	pathSegments []string
	// isExact is false if pathSegments may end with a project name.
	isExact bool
}

func parseCollectionURL(rawURL string) (collectionURL, error) {
	origin, path, err := config.ParseURL(rawURL)
	if err != nil {
		return collectionURL{}, err
	}
	// Web UI paths start with an underscore, which is not allowed in a collection or project name.
	if pageIndex := slices.IndexFunc(path, func(segment string) bool { return segment[0] == '_' }); pageIndex >= 0 {
		path = path[:pageIndex]
	}
	c := collectionURL{origin: *origin, pathSegments: path}
	host := strings.TrimPrefix(origin.Host, "www.")
	if organisation, isLegacyHost := strings.CutSuffix(host, ".visualstudio.com"); isLegacyHost && organisation != "" {
		host = "dev.azure.com"
		c.pathSegments = []string{organisation}
	}
	switch {
	case host == "dev.azure.com" && len(c.pathSegments) == 0:
		return collectionURL{}, hint.Wrap(errors.New("the URL names no organisation"), "use https://dev.azure.com/ORGANISATION")
	case host == "dev.azure.com":
		c.origin.Host = host
		c = collectionURL{origin: c.origin, pathSegments: c.pathSegments[:1], isExact: true}
	case len(path) >= 2 && strings.EqualFold(path[0], "tfs"):
		c = collectionURL{origin: c.origin, pathSegments: path[:2], isExact: true}
	}
	return c, nil
}

// parent returns c without its last segment, if that segment may be a project name.
func (c collectionURL) parent() (collectionURL, bool) {
	if c.isExact || len(c.pathSegments) < 2 {
		return c, false
	}
	c.pathSegments = c.pathSegments[:len(c.pathSegments)-1]
	return c, true
}

func (c collectionURL) String() string {
	result := c.origin.String()
	for _, segment := range c.pathSegments {
		result += "/" + url.PathEscape(segment)
	}
	return result
}

package github

import (
	"errors"
	"net/url"
	"path"
	"slices"
	"strings"

	"onejob/supervisor/config"
	"onejob/supervisor/hint"
)

// The scopes of a registration. Each value is the first segment of the scope's paths in the REST API.
const (
	scopeRepository   = "repos"
	scopeOrganization = "orgs"
	scopeEnterprise   = "enterprises"
)

// registrationTarget is the repository, organisation or enterprise where runners register.
type registrationTarget struct {
	serverURL url.URL
	apiURL    url.URL
	scope     string
	// owner and repo are path-escaped, because go-github does not escape them. repo is "" outside scopeRepository.
	owner, repo string
}

// parseTarget parses address, which is a web URL, a clone URL or a REST API URL.
func parseTarget(address string) (registrationTarget, error) {
	if scpAddress, ok := strings.CutPrefix(address, "git@"); ok {
		address = strings.Replace(scpAddress, ":", "/", 1)
	}
	origin, segments, err := config.ParseURL(address)
	if err != nil {
		return registrationTarget{}, err
	}
	if len(segments) > 2 && segments[0] == "api" && segments[1] == "v3" {
		segments = segments[2:]
	}
	target, err := parseTargetPath(segments)
	if err != nil {
		return registrationTarget{}, hint.Wrap(err, "use https://github.com/OWNER/REPO, /ORG or /enterprises/NAME")
	}
	names, _ := url.PathUnescape(target.owner + target.repo) // parseTargetPath escaped them
	if strings.ContainsFunc(names, func(r rune) bool { return r <= ' ' || r > '~' }) {
		err := errors.New("the owner or repository in the URL has a space or a non-ASCII character")
		return registrationTarget{}, hint.Wrap(err, "use the name in its URL, and not its display name")
	}

	subdomain, domain, _ := strings.Cut(origin.Host, ".")
	if (subdomain == "www" || subdomain == "api") && isGitHubCloudHost(domain) {
		origin.Host = domain
	}
	target.serverURL = *origin
	target.apiURL = url.URL{Scheme: origin.Scheme, Host: origin.Host, Path: "/api/v3/"}
	if isGitHubCloudHost(origin.Host) {
		target.apiURL = url.URL{Scheme: origin.Scheme, Host: "api." + origin.Host, Path: "/"}
	}
	return target, nil
}

// parseTargetPath returns the scope, owner and repository that the segments of a URL's path name.
func parseTargetPath(segments []string) (registrationTarget, error) {
	// GitHub reserves the keywords below, so no account has one as its name.
	var keyword string
	if len(segments) > 0 {
		keyword = strings.ToLower(segments[0])
	}
	switch {
	case len(segments) >= 2 && keyword == "enterprises":
		return registrationTarget{scope: scopeEnterprise, owner: url.PathEscape(segments[1])}, nil
	case len(segments) >= 2 && (keyword == "orgs" || keyword == "organizations"):
		return registrationTarget{scope: scopeOrganization, owner: url.PathEscape(segments[1])}, nil
	case len(segments) >= 3 && keyword == "repos":
		return newRepositoryTarget(segments[1], segments[2])
	case slices.Contains([]string{"", "enterprises", "orgs", "organizations", "settings"}, keyword):
		return registrationTarget{}, errors.New("the URL names no repository, organisation or enterprise")
	case len(segments) == 1:
		return registrationTarget{scope: scopeOrganization, owner: url.PathEscape(segments[0])}, nil
	}
	return newRepositoryTarget(segments[0], strings.TrimSuffix(segments[1], ".git"))
}

func newRepositoryTarget(owner, repo string) (registrationTarget, error) {
	if strings.Trim(repo, ".") == "" {
		return registrationTarget{}, errors.New("the repository name in the URL is empty")
	}
	return registrationTarget{scope: scopeRepository, owner: url.PathEscape(owner), repo: url.PathEscape(repo)}, nil
}

func isGitHubCloudHost(host string) bool {
	return host == "github.com" || strings.HasSuffix(host, ".ghe.com")
}

// String returns the target's web URL, in the form that "configure --url" accepts.
func (t registrationTarget) String() string {
	if t.scope == scopeEnterprise {
		return t.serverURL.String() + "/enterprises/" + t.owner
	}
	return t.serverURL.String() + path.Join("/", t.owner, t.repo)
}

// describePermission names the permission that a credential needs to manage the target's runners.
func (t registrationTarget) describePermission() string {
	switch t.scope {
	case scopeRepository:
		return `the repository permission "Administration: write" (a classic token: repo)`
	case scopeOrganization:
		return `the organisation permission "Self-hosted runners: write" (a classic token: admin:org)`
	default:
		return "the classic scope manage_runners:enterprise"
	}
}

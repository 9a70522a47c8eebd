package github

import (
	"cmp"
	"net/url"
	"strings"

	"onejob/supervisor/config"
	"onejob/supervisor/provider/httpclient"
)

// ResolveProxy implements driver.Platform. Like the runner, it prefers the lower-case variables in env.
func (*Platform) ResolveProxy(_ string, env config.Env) httpclient.ProxyFunc {
	getVariable := func(name string) string { return cmp.Or(env.Get(name), env.Get(strings.ToUpper(name))) }
	return func(address *url.URL) *url.URL {
		for entry := range strings.SplitSeq(getVariable("no_proxy"), ",") {
			if matchesNoProxyEntry(strings.ToLower(strings.TrimSpace(entry)), address) {
				return nil
			}
		}
		return httpclient.ParseProxy(getVariable(address.Scheme + "_proxy"))
	}
}

// matchesNoProxyEntry reports whether entry, an element of no_proxy, matches address. Like the runner, it ignores IP addresses and CIDR ranges.
func matchesNoProxyEntry(entry string, address *url.URL) bool {
	host, port, _ := strings.Cut(entry, ":")
	if host == "*" {
		return true
	}
	isIPOrCIDR := strings.Trim(host, "0123456789./") == ""
	defaultPort := map[string]string{"http": "80", "https": "443"}[address.Scheme]
	if isIPOrCIDR || port != "" && port != cmp.Or(address.Port(), defaultPort) {
		return false
	}
	return address.Hostname() == host || strings.HasSuffix(address.Hostname(), "."+strings.TrimPrefix(host, "."))
}

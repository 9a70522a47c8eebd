package main

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"onejob/test/fakeagent/behavior"
)

// proxySettings is the way out as Azure's agent finds it, which is not as other programs do.
type proxySettings struct {
	Address, User, Password string
	// forcesBasic is false if .NET chooses among the authentication schemes that the proxy offers.
	forcesBasic bool
}

const basicAuthLine = "basicauth=true"

func (a azure) lines(name string) []string {
	text, _ := os.ReadFile(a.path(name)) // optional
	return strings.Split(string(text), "\n")
}

func (a azure) storedProxy() (p proxySettings) {
	_ = a.load(".proxycredentials", &p) // optional
	return proxySettings{
		cmp.Or(strings.TrimSpace(a.lines(".proxy")[0]), os.Getenv("VSTS_HTTP_PROXY"), os.Getenv("http_proxy")),
		cmp.Or(p.User, os.Getenv("VSTS_HTTP_PROXY_USERNAME")), cmp.Or(p.Password, os.Getenv("VSTS_HTTP_PROXY_PASSWORD")),
		slices.Contains(a.lines(".proxy"), basicAuthLine) || enabled("VSTS_HTTP_PROXY_BASICAUTH"),
	}
}

func (a azure) inputProxy() proxySettings {
	return proxySettings{a.inputs["proxyurl"], a.inputs["proxyusername"], a.inputs["proxypassword"], a.flag("usebasicauthforproxy")}
}

func (a azure) saveProxy(p proxySettings) error {
	if p.Address == "" {
		return nil
	}
	text := p.Address
	if p.forcesBasic {
		text += "\n" + basicAuthLine
	}
	return errors.Join(os.WriteFile(a.path(".proxy"), []byte(text), 0o666), a.save(".proxycredentials", p))
}

// useProxy sends no password that is in the address, and passes over a bypass entry that is no regular expression.
func (a azure) useProxy(p proxySettings) {
	patterns := a.lines(".proxybypass")
	for entry := range strings.FieldsFuncSeq(os.Getenv("no_proxy"), func(r rune) bool { return r == ',' || r == ';' }) {
		patterns = append(patterns, regexp.MustCompile(`\\\.|\.\*?`).ReplaceAllStringFunc(entry, func(dot string) string {
			return cmp.Or(map[string]string{".": `\.`}[dot], dot)
		}))
	}
	http.DefaultTransport.(*http.Transport).Proxy = func(req *http.Request) (*url.URL, error) {
		proxy, _ := url.Parse(p.Address) // a malformed one counts as none
		if proxy == nil || proxy.Host == "" || req.URL.Hostname() == "localhost" || net.ParseIP(req.URL.Hostname()).IsLoopback() {
			return nil, nil
		}
		for _, pattern := range patterns {
			pattern = strings.TrimSpace(pattern)
			if bypass, _ := regexp.Compile("(?i)" + pattern); pattern != "" && bypass != nil && bypass.MatchString(req.URL.Scheme+"://"+req.URL.Host) {
				return nil, nil
			}
		}
		usesBasic := p.forcesBasic || !a.has(behavior.KindPreferNTLM)
		if proxy.User = nil; p.User != "" && p.Password != "" && usesBasic {
			proxy.User = url.UserPassword(p.User, p.Password)
		}
		return proxy, nil
	}
}

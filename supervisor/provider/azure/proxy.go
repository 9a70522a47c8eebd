package azure

import (
	"cmp"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"onejob/supervisor/config"
	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/provider/httpclient"
)

// basicAuthVariable makes the agent authenticate to the proxy as onejob does. .NET would prefer NTLM, and can fail with 407.
const basicAuthVariable = "VSTS_HTTP_PROXY_BASICAUTH"

// proxyConfig is the agent's effective proxy configuration. The agent supports no https_proxy, upper-case variable,
// wildcard or password in a URL, so those are resolved here and passed to it in the forms that it supports.
type proxyConfig struct {
	proxyURL    *url.URL // without a password; nil for none
	credentials *url.Userinfo
	// noProxy has the regular expressions for the agent. plainNoProxy has the same entries without escapes.
	noProxy, plainNoProxy string
	// agentIgnoresCredentials is true if the credentials are in a form that the agent does not read.
	agentIgnoresCredentials bool
	// isFromProxyFile is true if the user's .proxy file sets proxyURL.
	isFromProxyFile bool
}

func readLines(agentDir, name string) []string {
	data, _ := fsutil.ReadFile(filepath.Join(agentDir, name), 1<<20) // the files are optional
	return strings.Split(fsutil.DecodeText(data), "\n")
}

// loadProxyConfig requires that env includes the agent's .env file.
func loadProxyConfig(agentDir string, env config.Env) (proxy proxyConfig) {
	hasInputURL := env.Get(inputVariablePrefix+"PROXYURL") != ""
	fileURL := httpclient.ParseProxy(strings.TrimSpace(readLines(agentDir, ".proxy")[0]))
	_, address := env.GetFirst(inputVariablePrefix+"PROXYURL", "VSTS_HTTP_PROXY", "http_proxy", "https_proxy", "HTTPS_PROXY", "HTTP_PROXY")
	proxy.proxyURL = httpclient.ParseProxy(address)
	// An interrupted "configure" leaves a .proxy file with the host of a proxy URL that has a password.
	isLeftByConfigure := fileURL != nil && proxy.proxyURL != nil && proxy.proxyURL.User != nil && proxy.proxyURL.Host == fileURL.Host
	if fileURL != nil && !hasInputURL && !isLeftByConfigure {
		proxy = proxyConfig{proxyURL: fileURL, isFromProxyFile: true}
	}
	isFromProxyVariable := !proxy.isFromProxyFile && !hasInputURL
	entries := strings.FieldsFunc(cmp.Or(env.Get("no_proxy"), env.Get("NO_PROXY")), func(c rune) bool { return strings.ContainsRune(",; ", c) })
	if proxy.proxyURL == nil || slices.Contains(entries, "*") && isFromProxyVariable {
		return proxyConfig{}
	}
	proxy.credentials = proxy.proxyURL.User
	proxy.agentIgnoresCredentials = proxy.credentials != nil
	proxy.proxyURL.User = nil
	if name, user := env.GetFirst(inputVariablePrefix+"PROXYUSERNAME", "VSTS_HTTP_PROXY_USERNAME"); user != "" {
		_, password := env.GetFirst(inputVariablePrefix+"PROXYPASSWORD", "VSTS_HTTP_PROXY_PASSWORD")
		proxy.credentials = url.UserPassword(user, password)
		proxy.agentIgnoresCredentials = strings.HasPrefix(name, inputVariablePrefix) && isFromProxyVariable
	}
	for i, entry := range entries {
		entries[i] = strings.TrimLeft(entry, "*")
	}
	proxy.plainNoProxy = strings.Join(entries, ",")
	// The agent's .env overrides the environment that onejob passes.
	proxy.noProxy = cmp.Or(config.Env{}.WithFile(filepath.Join(agentDir, ".env")).Get("no_proxy"), escapeNoProxy(proxy.plainNoProxy))
	return proxy
}

// escapeNoProxy escapes the metacharacters in list, because the agent compiles each entry as a regular expression. It keeps
// what already matches as intended: a dot, which the agent escapes itself, and the escape and wildcard `\.` and `.*`.
// An asterisk elsewhere becomes a wildcard.
func escapeNoProxy(list string) string {
	return regexp.MustCompile(`\\\.|\.\*?|[^\w,]`).ReplaceAllStringFunc(list, func(match string) string {
		switch {
		case strings.Contains(match, "."):
			return match
		case match == "*":
			return ".*"
		}
		return regexp.QuoteMeta(match)
	})
}

// ResolveProxy implements driver.Platform. Like the agent, it treats each bypass entry as a regular expression.
func (*Platform) ResolveProxy(agentDir string, env config.Env) httpclient.ProxyFunc {
	proxy := loadProxyConfig(agentDir, env)
	if proxy.proxyURL == nil {
		return nil
	}
	proxy.proxyURL.User = proxy.credentials
	escaped := strings.NewReplacer(`\.`, `\.`, ".*", ".*", ".", `\.`, ";", ",").Replace(proxy.noProxy)
	patterns := append(readLines(agentDir, ".proxybypass"), strings.Split(escaped, ",")...)
	return func(address *url.URL) *url.URL {
		for _, pattern := range patterns {
			// The agent also ignores a malformed pattern.
			pattern = strings.TrimSpace(pattern)
			matched, _ := regexp.MatchString("(?i)"+pattern, address.Scheme+"://"+address.Host)
			if matched && pattern != "" {
				return nil
			}
		}
		return proxy.proxyURL
	}
}

func (s *service) loadAgentProxyConfig() proxyConfig {
	return loadProxyConfig(s.Agent.Dir(), s.Agent.Env().WithFile(filepath.Join(s.Agent.Dir(), ".env")))
}

// applyToEnv adds the proxy variables to env, which the agent and its jobs inherit.
func (proxy proxyConfig) applyToEnv(env config.Env) config.Env {
	if proxy.proxyURL == nil {
		return env.Without("VSTS_HTTP_PROXY", "http_proxy") // no_proxy can be *
	}
	if proxy.noProxy != "" {
		env = env.With("no_proxy", proxy.noProxy)
	}
	if proxy.plainNoProxy != escapeNoProxy(proxy.plainNoProxy) && env.Get("NO_PROXY") == "" {
		env = env.With("NO_PROXY", proxy.plainNoProxy) // for the jobs' tools, which do not unescape
	}
	if proxy.credentials != nil && env.Get(basicAuthVariable) == "" {
		env = env.With(basicAuthVariable, "true")
	}
	if proxy.agentIgnoresCredentials && proxy.isFromProxyFile {
		// The file must not be modified, and a job can already read the password in it.
		password, _ := proxy.credentials.Password()
		env = env.With("VSTS_HTTP_PROXY_USERNAME", proxy.credentials.Username()).With("VSTS_HTTP_PROXY_PASSWORD", password)
	}
	return env.With("VSTS_HTTP_PROXY", proxy.proxyURL.String())
}

// needsCredentialStore reports whether the agent can get the password only from the store that "configure" writes.
func (proxy proxyConfig) needsCredentialStore() bool {
	return proxy.agentIgnoresCredentials && !proxy.isFromProxyFile
}

// applyToConfigureEnv makes "configure" save the password in the agent's credential store, so that no variable exposes it
// to jobs. That also writes a .proxy file, which would override the variables at a later start; cleanup removes it.
func (proxy proxyConfig) applyToConfigureEnv(agentDir string, env config.Env) (_ config.Env, cleanup func()) {
	// With a proxy as an input, "configure" does not read basicAuthVariable.
	const basicAuthInput = inputVariablePrefix + "USEBASICAUTHFORPROXY"
	if isBasic, _ := config.ParseBool(env.Get(basicAuthVariable)); isBasic && env.Get(basicAuthInput) == "" {
		env = env.With(basicAuthInput, "true")
	}
	if !proxy.needsCredentialStore() {
		return env, func() {}
	}
	password, _ := proxy.credentials.Password()
	env = env.With(inputVariablePrefix+"PROXYURL", proxy.proxyURL.String()).
		With(inputVariablePrefix+"PROXYUSERNAME", proxy.credentials.Username()).
		With(inputVariablePrefix+"PROXYPASSWORD", password)
	return env, func() { _ = os.Remove(filepath.Join(agentDir, ".proxy")) } // the file may not exist
}

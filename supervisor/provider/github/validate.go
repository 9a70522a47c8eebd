package github

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"onejob/supervisor/config"
)

// Validate implements driver.Platform.
func (p *Platform) Validate(in *config.Input, settings *config.Settings) {
	p.commonSettings = settings
	settings.IsControllerManaged = p.jitConfig.IsSet()
	if settings.IsControllerManaged {
		p.validateControllerSettings(in)
		return
	}
	p.validateTarget(in)
	p.validateCredential(in)
}

// hasAPICredential reports whether an access token or an App is configured, which the REST API requires.
func (p *Platform) hasAPICredential() bool { return p.commonSettings.Token.IsSet() || p.appKey.IsSet() }

// validateControllerSettings validates the just-in-time configuration, and warns of the settings that it overrides.
func (p *Platform) validateControllerSettings(in *config.Input) {
	settings := p.commonSettings
	p.jitConfig.SingleUse = true
	encoded := settings.ValidateSecret(in, &p.jitConfig, validateJITConfig)
	identity, _ := parseJITConfig(encoded) // ValidateSecret has recorded any error
	settings.Name = identity.name
	if settings.AgentUpdate {
		in.Warnf(in.Source("AGENT_UPDATE"), "not used, because %s is set, so a controller owns the runner", p.jitConfig.Source).
			WithHint("update the runner in its image")
		settings.AgentUpdate = false
	}
	for _, unused := range []*config.Secret{&settings.Token, &p.appKey, &p.registrationToken} {
		if unused.IsSet() {
			in.Warnf(unused.Source, "not used, because %s is set, so a controller owns the registration", p.jitConfig.Source)
		}
	}
}

func (p *Platform) validateTarget(in *config.Input) {
	if p.commonSettings.URL == "" {
		in.Errorf("ONEJOB_URL", "it is not set").WithHint("set it to the URL of the repository, organisation or enterprise")
		return
	}
	source := in.Source("URL")
	target, err := parseTarget(p.commonSettings.URL)
	if err != nil {
		in.Errorf(source, "%w", err)
		return
	}
	p.target = target
	// With a registration token, "configure" makes the requests, and it derives the API's URL itself.
	if p.apiURL != "" && p.hasAPICredential() {
		source = in.Source("API_URL")
		origin, segments, err := config.ParseURL(p.apiURL)
		if err != nil {
			in.Errorf(source, "%w", err)
			return
		}
		p.target.apiURL = *origin
		p.target.apiURL.Path = "/" + strings.Join(append(segments, ""), "/")
	}
	p.commonSettings.ValidateScheme(in, source, &p.target.apiURL)
	if p.target.scope == scopeRepository && !p.usesDefaultGroup() {
		in.Warnf(in.Source("POOL"), "not used, because a repository has no runner groups")
	}
}

func (p *Platform) validateCredential(in *config.Input) {
	token := &p.commonSettings.Token
	switch {
	case token.IsSet() && p.appKey.IsSet():
		in.Errorf(token.Source, "both a token and an App (%s) are set", p.appKey.Source).WithHint("unset one")
	case token.IsSet():
		p.commonSettings.ValidateSecret(in, token, config.ValidateToken)
		if value, _ := token.Read(); registrationTokenPattern.MatchString(value) {
			in.Errorf(token.Source, `this is a registration token from the "new runner" page, not an access token`).
				WithHint("set it as ONEJOB_REGISTRATION_TOKEN instead")
		}
	case p.appKey.IsSet():
		p.validateApp(in)
	case p.registrationToken.IsSet():
		p.validateRegistrationToken(in)
	case p.appID != "":
		in.Errorf("ONEJOB_APP_KEY", "it is not set, although %s is", in.Source("APP_ID")).
			WithHint("set it to the App's private key, or set ONEJOB_APP_KEY_FILE")
	default:
		in.Errorf("ONEJOB_TOKEN", "there is no credential").
			WithHint("set it or ONEJOB_TOKEN_FILE, or ONEJOB_APP_ID with ONEJOB_APP_KEY, or ONEJOB_REGISTRATION_TOKEN")
	}
}

func (p *Platform) validateApp(in *config.Input) {
	switch {
	case p.appID == "":
		in.Errorf("ONEJOB_APP_ID", "it is not set, although %s is", p.appKey.Source).WithHint("copy the ID from the App's settings page")
	case p.target.scope == scopeEnterprise:
		in.Errorf(p.appKey.Source, "an App cannot manage an enterprise's runners").WithHint("use a token with %s", p.target.describePermission())
	default:
		if value, _ := p.appKey.Read(); p.appKey.File == "" && looksLikePath(value) {
			p.appKey.TreatAsPath()
		}
		p.commonSettings.ValidateSecret(in, &p.appKey, validateAppKey)
	}
}

func (p *Platform) validateRegistrationToken(in *config.Input) {
	p.commonSettings.ValidateSecret(in, &p.registrationToken, config.ValidateToken)
	if value, _ := p.registrationToken.Read(); isAccessToken(value) {
		in.Errorf(p.registrationToken.Source, "this is an access token, not a registration token").WithHint("set it as ONEJOB_TOKEN instead")
	}
	latestExpiry := time.Now().Add(time.Hour).UTC().Format("15:04 MST")
	in.Warnf(p.registrationToken.Source, "a registration token lasts an hour, so by %s it can neither remove an idle runner, nor register one after a restart or with ONEJOB_REPEAT", latestExpiry).
		WithHint("use an access token or an App, or keep renewing the file in ONEJOB_REGISTRATION_TOKEN_FILE")
	if p.groupID != 0 && p.target.scope != scopeRepository {
		in.Errorf(in.Source("GROUP_ID"), "with a registration token, the runner group can be set by name only").
			WithHint("unset this, and set the group's name in %s", in.Source("POOL"))
	}
}

// registrationTokenPattern matches no access token, which has a lower-case prefix or is 40 hexadecimal digits.
var registrationTokenPattern = regexp.MustCompile(`^[A-Z0-9]{29}$`)

func isAccessToken(token string) bool {
	return slices.ContainsFunc([]string{"ghp_", "github_pat_", "ghs_", "gho_", "ghu_"}, func(prefix string) bool {
		return strings.HasPrefix(token, prefix)
	})
}

package github

import (
	"cmp"
	"strings"

	"onejob/supervisor/provider/driver"
)

// Summary implements driver.Platform.
func (p *Platform) Summary() driver.SettingsSummary {
	if p.jitConfig.IsSet() {
		summary := driver.SettingsSummary{CredentialSource: p.jitConfig.Source}
		encoded, _ := p.jitConfig.Read() // Validate reports the error
		identity, _ := parseJITConfig(encoded)
		if target, err := parseTarget(identity.targetURL); err == nil {
			summary.URL = target.String()
		}
		return summary
	}
	summary := driver.SettingsSummary{
		Labels:                     strings.Join(p.buildLabels(), ","),
		CredentialSource:           cmp.Or(p.commonSettings.Token.Source, p.appKey.Source, p.registrationToken.Source),
		PassesCredentialToListener: !p.hasAPICredential(),
	}
	if p.target.scope != "" {
		summary.URL = p.target.String()
	}
	if p.target.scope != scopeRepository && p.groupID == 0 {
		summary.Pool = p.commonSettings.Pool
	}
	return summary
}

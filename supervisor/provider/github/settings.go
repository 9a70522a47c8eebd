package github

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"onejob/supervisor/config"
	"onejob/supervisor/hint"
	"onejob/supervisor/provider/agentlog"
	"onejob/supervisor/provider/driver"
)

// Settings implements driver.Platform.
func (p *Platform) Settings() config.Group {
	return config.Group{Title: "GitHub", Settings: []config.Setting{
		{Name: "API_URL", Value: config.String("URL", &p.apiURL), DefaultHelp: "from the URL", Help: "Base URL of the REST API"},
		{Name: "LABELS", Value: config.Func("LIST", p.setLabels), Help: "Extra labels, separated by commas. A single label that contains a space needs a trailing comma"},
		{Name: "DEFAULT_LABELS", Value: config.Bool(&p.useDefaultLabels), Default: "true", Help: "Add the labels self-hosted, Linux and the CPU architecture"},
		{Name: "GROUP_ID", Value: config.PositiveInt(&p.groupID), Help: "ID of the runner group, which saves the request that looks it up by name"},
		{Name: "APP_ID", Value: config.String("ID", &p.appID), Help: "App ID or client ID of a GitHub App"},
		{Name: "APP_KEY", Value: config.SecretValue(&p.appKey), Help: "The App's private key"},
		{Name: "APP_INSTALLATION_ID", Value: config.PositiveInt(&p.appInstallationID), DefaultHelp: "looked up", Help: "ID of the App's installation"},
		{Name: "REGISTRATION_TOKEN", Value: config.SecretValue(&p.registrationToken), Help: `The short-lived token from the "new runner" page`},
		{Name: "JIT_CONFIG", Value: config.SecretValue(&p.jitConfig), Help: "Just-in-time configuration of a runner that a controller registers and removes"},
	}}
}

func (p *Platform) setLabels(list string) error {
	const maxLabels, maxLength = 96, 256 // the API accepts 100 labels, including the 4 that onejob adds
	p.labels = nil
	for label := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == '\n' }) {
		label = config.TrimValue(strings.Trim(config.TrimValue(label), `"'`)) // "a","b" arrives as a","b
		switch {
		case len(label) > maxLength || strings.ContainsFunc(label, unicode.IsControl):
			return hint.Wrap(fmt.Errorf("the label %.40q is longer than %d characters or has a control character", label, maxLength), "change the label")
		case strings.ContainsAny(label, "[]"):
			return hint.Wrap(fmt.Errorf("%.40q looks like part of a YAML list", label), "write the labels without brackets, as a,b")
		case label != "":
			p.labels = appendLabel(p.labels, label)
		}
		if len(p.labels) > maxLabels {
			return hint.Wrap(fmt.Errorf("there are more than %d labels", maxLabels), "remove some")
		}
	}
	if !strings.ContainsAny(list, ",\n") && strings.ContainsAny(list, " ;|") {
		return hint.Wrap(fmt.Errorf("%.40q has no comma, so it would be a single label", list), "separate labels with commas; if it is one label, end it with a comma")
	}
	return nil
}

// appendLabel appends label unless labels already contains it. GitHub compares labels case-insensitively.
func appendLabel(labels []string, label string) []string {
	if slices.ContainsFunc(labels, func(other string) bool { return strings.EqualFold(other, label) }) {
		return labels
	}
	return append(labels, label)
}

// buildLabels returns all of the runner's labels, including the default ones, which a just-in-time registration does not add.
func (p *Platform) buildLabels() []string {
	var labels []string
	if p.useDefaultLabels {
		labels = []string{"self-hosted", "Linux", strings.ToUpper(agentlog.Architecture())}
	}
	for _, label := range p.labels {
		labels = appendLabel(labels, label)
	}
	return appendLabel(labels, driver.ManagedMarker)
}

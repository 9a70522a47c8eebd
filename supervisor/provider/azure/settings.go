package azure

import (
	"cmp"

	"onejob/supervisor/config"
	"onejob/supervisor/provider/driver"
)

// Settings implements driver.Platform.
func (p *Platform) Settings() config.Group {
	identity := &p.identity
	return config.Group{Title: "Azure", Settings: []config.Setting{
		{Name: "PLACEHOLDER", Value: config.Bool(&p.isPlaceholder), Default: "false", Help: "Register an offline agent, keep it registered, and exit 0. KEDA needs one such agent in the pool"},
		{Name: "AZURE_REGISTRATION", Value: config.Choice(&p.registrationMethod, methodAPI, methodConfigure), Default: methodConfigure, Help: "Register through the REST API, which is faster, or with the agent's configure command"},
		{Name: "TENANT_ID", Value: config.String("ID", &identity.tenantID), DefaultHelp: "AZURE_TENANT_ID", Help: "Entra tenant of a service principal or workload identity"},
		{Name: "CLIENT_ID", Value: config.String("ID", &identity.clientID), DefaultHelp: "AZURE_CLIENT_ID", Help: "Client id of the Entra identity"},
		{Name: "CLIENT_SECRET", Value: config.SecretValue(&identity.clientSecret), DefaultHelp: "AZURE_CLIENT_SECRET", Help: "Secret of a service principal"},
		{Name: "MANAGED_IDENTITY", Value: config.Bool(&identity.useManagedIdentity), DefaultHelp: "on if IDENTITY_ENDPOINT or a client id is the only credential", Help: "Authenticate as the machine's or the container's managed identity"},
	}}
}

// Validate implements driver.Platform.
func (p *Platform) Validate(in *config.Input, settings *config.Settings) {
	p.settings = settings
	collection, err := parseCollectionURL(settings.URL)
	switch {
	case settings.URL == "":
		in.Errorf("ONEJOB_URL", "it is not set").WithHint("use https://dev.azure.com/ORGANISATION, or the URL of an Azure DevOps Server collection")
	case err != nil:
		in.Errorf(in.Source("URL"), "%w", err)
	default:
		p.collection = collection
		settings.ValidateScheme(in, in.Source("URL"), &p.collection.origin)
	}

	if settings.Token.IsSet() {
		settings.ValidateSecret(in, &settings.Token, config.ValidateToken)
	} else {
		p.identity.validate(in, settings)
	}
	settings.IsPlaceholder = p.isPlaceholder
	if p.isPlaceholder && settings.Name == "" {
		// A fixed name makes the registration idempotent.
		settings.Name = cmp.Or(settings.NamePrefix, "onejob") + "-placeholder"
	}
}

// Summary implements driver.Platform.
func (p *Platform) Summary() driver.SettingsSummary {
	summary := driver.SettingsSummary{
		Pool:                       p.settings.Pool,
		CredentialSource:           cmp.Or(p.identity.sourceVariable, p.settings.Token.Source),
		PassesCredentialToListener: true,
		IsConfigureFallback:        p.usesAPIMethod(),
	}
	if p.collection.origin.Host != "" {
		summary.URL = p.collection.String()
	}
	return summary
}

package sim

import "maps"

// OpNewToken is a listener's request for its access token at the address of [Switches.AuthMigration].
const OpNewToken Op = "new-token"

// newAddressRoutes serves the token service and the broker to which GitHub moves its runners. The old ones go on working.
func (g *GitHub) newAddressRoutes() router {
	r := g.brokerRoutes()
	r.route("POST /token", OpNewToken, g.agentToken)
	return r
}

// RefuseNewAddresses refuses connections at the addresses of [Switches.AuthMigration] and [Switches.MigratedSettings].
func (g *GitHub) RefuseNewAddresses() *Injection { return g.refuse(g.newAddress) }

// migratedSettings is .runner_migrated. The live service sends it in answer to a refresh; here it comes with the rest.
func (g *GitHub) migratedSettings(settings object) object {
	migrated := maps.Clone(settings)
	migrated["ServerUrlV2"] = g.newAddress.url + "/"
	return migrated
}

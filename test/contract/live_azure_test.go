package contract

import (
	"bytes"
	"fmt"
	"net/http"
	"net/url"

	"onejob/supervisor/provider"
	"onejob/test/harness/fixture"
)

// capabilityVariable is known only to the listener, so the service can learn it only from a session.
const capabilityVariable = "LiveTestCapability"

// checkAPIRegistration notes whether ONEJOB_AZURE_REGISTRATION=api works: the service accepts the registration and its
// replacement, the listener connects, and the agent satisfies a demand for a capability of its session.
func (v *visitor) checkAPIRegistration() {
	ctx, name := v.Context(), v.newName()
	adapter := v.with("ONEJOB_AZURE_REGISTRATION=api", "ONEJOB_NAME="+name, capabilityVariable+"="+name)
	fixture.Must(v, adapter.ResolvePool(ctx))
	id, err := adapter.Register(ctx, name)
	fixture.Must(v, err)
	fixture.Must(v, v.DisableAgent(ctx, id))
	id, err = adapter.Capabilities().ReplaceAgent(ctx, provider.Registration{Name: name, ID: id})
	fixture.Must(v, err)
	// The method can be switched only once, so this shows whether the adapter has fallen back.
	if usedAPI := adapter.Capabilities().SwitchRegistrationMethod("test"); !usedAPI {
		v.note("APIRegistration", "rejected by the service")
		return
	}

	kill, ended := v.startListener(adapter, id)
	if ended == nil {
		v.note("APIRegistration", "rejected by the listener")
		return
	}
	v.note("APIRegistration", "accepted")
	defer func() { <-ended }()
	defer kill()
	if v.satisfiesDemand(name, capabilityVariable+" -equals other") {
		v.Error("the service lists the agent for a demand that it does not satisfy, so the demand check proves nothing")
	}
	v.note("IgnoreSessionCapabilities", !v.satisfiesDemand(name, capabilityVariable+" -equals "+name))
}

// satisfiesDemand repeats the request of FindAgent with the service's filter for demands.
func (v *visitor) satisfiesDemand(name, demand string) bool {
	_, err := v.FindAgent(v.Context(), name)
	fixture.Must(v, err)
	request := v.wire.response.Request.Clone(v.Context())
	request.URL.RawQuery += "&demands=" + url.PathEscape(demand)
	response, err := v.wire.RoundTrip(request)
	fixture.Must(v, err)
	fixture.Must(v, response.Body.Close())
	if response.StatusCode != http.StatusOK {
		v.Fatalf("the query for the demand %q returned %s", demand, response.Status)
	}
	return bytes.Contains(v.wire.body, fmt.Appendf(nil, "%q", name))
}

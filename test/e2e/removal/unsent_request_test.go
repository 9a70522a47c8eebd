package removal

import (
	"context"
	"net"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// credentials each register in a way of their own.
var credentials = map[string]struct {
	platform string
	env      []string
}{
	"GitHub token":       {sim.PlatformGitHub, nil},
	"App":                {sim.PlatformGitHub, []string{"ONEJOB_TOKEN", "ONEJOB_APP_ID=1", "ONEJOB_APP_KEY=" + string(sim.AppKeyPEM())}},
	"registration token": {sim.PlatformGitHub, []string{"ONEJOB_TOKEN", "ONEJOB_REGISTRATION_TOKEN=any"}},
	"Azure token":        {sim.PlatformAzure, nil},
}

// wantNothingLeftAtAStop stops onejob once the network has swallowed its first attempt.
func wantNothingLeftAtAStop(r *fixture.Fixture, spec harness.Spec, swallowed <-chan struct{}) {
	r.T.Helper()
	c := r.Run(spec)
	select {
	case <-swallowed:
	case <-c.Exited():
		r.T.Fatal("it exited before it tried the network")
	}
	stopAndAssertExit(r, c, 0, "none")
}

func TestAStopWhileDNSNeverAnswersLeavesNothing(t *testing.T) {
	t.Parallel()
	address := net.IPv4(127, 0, 53, 0).To4()
	for name, credential := range credentials {
		address[3]++
		server := address.String()
		t.Run(name, func(t *testing.T) {
			r := fixture.NewParallel(t, credential.platform)
			fixture.Must(t, harness.CheckNamespaces())
			dns, err := net.ListenPacket("udp", server+":53")
			if err != nil {
				fixture.SkipUnsupported(t, "only root can serve DNS")
			}
			defer func() { _ = dns.Close() }()
			asked, done := context.WithCancel(t.Context())
			go func() { _, _, _ = dns.ReadFrom(make([]byte, 512)); done() }()

			spec := r.NewSpec(append([]string{"ONEJOB_URL=https://ci.test/acme/widgets"}, credential.env...)...)
			spec.Mounts = []harness.Mount{harness.Bind(r.WriteFile("resolv.conf", "nameserver "+server+"\noptions timeout:30\n"), "/etc/resolv.conf")}
			wantNothingLeftAtAStop(r, spec, asked.Done())
		})
	}
}

func TestAStopWhileAHandshakeNeverEndsLeavesNothing(t *testing.T) {
	t.Parallel()
	for name, credential := range credentials {
		for with, env := range map[string]func(address string) []string{
			"TLS": func(address string) []string { return []string{"ONEJOB_URL=https://" + address + "/acme/widgets"} },
			"a proxy": func(address string) []string {
				return []string{"ONEJOB_URL=https://ci.test/acme/widgets", "https_proxy=http://" + address}
			},
		} {
			t.Run(name+" and "+with, func(t *testing.T) {
				r := fixture.NewParallel(t, credential.platform)
				r.RequireFakeAgent() // the real configure drops the port
				silent, err := net.Listen("tcp", "127.0.0.1:0")
				fixture.Must(t, err)
				defer func() { _ = silent.Close() }()
				connected, done := context.WithCancel(t.Context())
				go func() {
					connection, err := silent.Accept()
					if done(); err == nil {
						<-t.Context().Done()
						_ = connection.Close()
					}
				}()
				wantNothingLeftAtAStop(r, r.NewSpec(append(env(silent.Addr().String()), credential.env...)...), connected.Done())
			})
		}
	}
}

func TestAStopWhileAzureIsOnlyBeingAskedLeavesNothing(t *testing.T) {
	t.Parallel()
	for name, op := range map[string]sim.Op{"the look-up of the name": sim.OpList, "configure's sign-in": sim.OpDiscover} {
		t.Run(name, func(t *testing.T) {
			r := fixture.NewParallel(t, sim.PlatformAzure)
			gate := r.Service.BlockRequest(op, sim.Before)
			wantNothingLeftAtAStop(r, r.NewSpec("ONEJOB_NAME=box"), gate.Arrived())
			r.AssertPool()
		})
	}
}

package removal

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestASessionConflictInGermanGetsANewIdentity(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	r.Service.InjectFault(sim.Fault{On: sim.OpSession, Do: sim.RespondStatus(409), Times: 1})
	job := r.Service.QueueJob(sim.NewScriptJob("true"))
	c := r.Start("LANG=de_DE.UTF-8")
	if report := assertExit(r, c, 0, "removed"); report.Registrations != 2 || report.Job.Name != "build" {
		t.Errorf("the report is %+v", report)
	}
	fixture.AssertContains(t, c.Output(), "bereits eine Sitzung")
	r.AssertJobResult(job, sim.Succeeded)
}

func TestAVersionRefusedInAConnectErrorExits7(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.Service.SetSwitches(func(s *sim.Switches) { s.VersionRejected, s.AuthMigration = true, true })
	r.WaitTimeout = 3 * time.Minute
	c := r.Start(behavior.ScaleVariable + "=0.002")
	if report := assertExit(r, c, 7, "removed"); report.Relaunches != 0 {
		t.Errorf("the report is %+v", report)
	}
	fixture.AssertContains(t, c.Output(), "Runner connect error: ")
	r.AssertPool()
}

func TestOnlyConfigureMaySendATokenOverHTTP(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, sim.PlatformAzure, sim.Options{Collection: true})
	job := r.Service.QueueJob(sim.NewScriptJob("env"))
	assertExit(r, r.Start("ONEJOB_ALLOW_HTTP=true"), 0, "removed")
	log := r.AssertJobResult(job, sim.Succeeded).Log
	fixture.AssertContains(t, log, "PATH=")
	fixture.AssertNotContains(t, log, "VSS_ALLOW_UNSAFE_BASICAUTH")
}

func TestAnErrorAboutACredentialNamesItsVariableAndCause(t *testing.T) {
	t.Parallel()
	const github, azure, comment = sim.PlatformGitHub, sim.PlatformAzure, "# comment"
	app := func(r *fixture.Fixture) []string { return r.GitHub().AppEnv() }
	principal := func(r *fixture.Fixture) []string {
		return append(r.Azure().ServicePrincipalEnv(), "ONEJOB_CA_FILE="+r.WriteFile("ca.pem", string(sim.CAPEM())))
	}
	for _, row := range []struct {
		platform string
		base     func(*fixture.Fixture) []string
		variable string
		code     int
		want     string
	}{
		{github, nil, "ACCESS_TOKEN=wrong", 77, "ACCESS_TOKEN"},
		{github, app, "ONEJOB_APP_ID=1", 77, "ONEJOB_APP_KEY"},
		{azure, nil, "AZP_TOKEN=wrong", 77, "AZP_TOKEN"},
		{azure, principal, "AZURE_CLIENT_SECRET=wrong", 77, "AZURE_CLIENT_SECRET"},
		{github, nil, "ACCESS_TOKEN=abc # ours", 64, comment},
		{github, nil, "RUNNER_TOKEN=\"abc\"\t# ours", 64, comment},
		{github, app, "ONEJOB_APP_ID=1 # ours", 64, comment},
		{azure, nil, "AZP_TOKEN=abc#ours", 64, "comment"},
		{azure, principal, "AZURE_CLIENT_SECRET=abc # ours", 64, comment},
		{azure, principal, "AZURE_TENANT_ID=abc # ours", 64, comment},
	} {
		t.Run(row.variable, func(t *testing.T) {
			r, env := fixture.NewParallel(t, row.platform), []string{"ONEJOB_TOKEN"}
			if row.base != nil {
				env = append(env, row.base(r)...)
			}
			reason := assertExit(r, r.Start(append(env, row.variable)...), row.code, "none").Reason
			if fixture.AssertContains(t, reason, row.want); row.code == 64 {
				name, _, _ := strings.Cut(row.variable, "=")
				fixture.AssertContains(t, reason, name)
			}
		})
	}
}

func TestATrustedCertificateThatIsRefusedGetsItsOwnRemedy(t *testing.T) {
	t.Parallel()
	later := time.Now().Add(time.Hour)
	for want, template := range map[string]x509.Certificate{
		"only a Common Name":                            {NotAfter: later},
		"a host name that the certificate is valid for": {NotAfter: later, DNSNames: []string{"other.test"}},
		"renew the certificate":                         {NotAfter: time.Now().Add(-time.Hour), DNSNames: []string{"localhost"}},
	} {
		t.Run(want, func(t *testing.T) {
			fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
				public, private, err := ed25519.GenerateKey(nil)
				fixture.Must(t, err)
				template := template
				template.Subject = pkix.Name{CommonName: "localhost"}
				der, err := x509.CreateCertificate(rand.Reader, &template, &template, public, private)
				fixture.Must(t, err)
				server := httptest.NewUnstartedServer(http.NotFoundHandler())
				server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}
				server.StartTLS()
				defer server.Close()

				c := r.Start("ONEJOB_URL="+strings.Replace(server.URL, "127.0.0.1", "localhost", 1)+"/acme/widgets",
					"ONEJOB_CA_FILE="+r.WriteFile("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))))
				reason := assertExit(r, c, 64, "none").Reason
				fixture.AssertContains(t, reason, want)
				fixture.AssertNotContains(t, reason, "ONEJOB_CA_FILE")
			})
		})
	}
}

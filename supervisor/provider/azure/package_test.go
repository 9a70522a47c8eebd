package azure

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"onejob/supervisor/provider/driver"
)

func TestAnOfferThatCannotWorkMovesToThePresentAddress(t *testing.T) {
	const (
		retired, present = "https://vstsagentpackage.azureedge.net/agent/3.238.0/", "https://download.agent.dev.azure.com/agent/3.238.0/"
		own              = "https://tfs.example/_apis/distributedtask/packagedownload/agent/1"
		glibc, musl      = "vsts-agent-linux-x64-3.238.0.tar.gz", "vsts-agent-linux-musl-x64-3.238.0.tar.gz"
		small            = "pipelines-agent-linux-x64-3.238.0.tar.gz"
	)
	for name, test := range map[string]struct{ needed, file, offered, address, sum string }{
		"the present address":      {glibc, glibc, present + glibc, present + glibc, "sum"},
		"the Server's own copy":    {glibc, glibc, own, own, "sum"},
		"its own copy for musl":    {musl, musl, own, own, "sum"},
		"the retired host":         {glibc, glibc, retired + glibc, present + glibc, "sum"},
		"the smaller package":      {glibc, "", retired + small, present + small, "sum"},
		"musl on the retired host": {musl, "", retired + musl, present + musl, "sum"},
		"glibc for musl":           {musl, glibc, retired + glibc, present + musl, ""},
		"its own glibc for musl":   {musl, glibc, own, present + musl, ""},
		"no address":               {musl, "", "", "", "sum"},
	} {
		vendor := new(Platform).PackageSource()
		vendor.FileName = func(string) string { return test.needed }
		got := fixPackageURL(driver.Package{Version: "3.238.0", URL: test.offered, SHA256: "sum"}, test.file, vendor)
		if want := (driver.Package{Version: "3.238.0", URL: test.address, SHA256: test.sum}); got != want {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}

// legacyServerTransport answers for a Server without opening a connection.
type legacyServerTransport struct{}

func (legacyServerTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	reply := httptest.NewRecorder()
	body := `{"count": 1, "value": [{"id": 1, "name": "Default"}]}`
	if strings.HasSuffix(request.URL.Path, "/packages/agent") {
		file := new(Platform).PackageSource().FileName("3.238.0")
		body = `{"count": 1, "value": [{"version": {"major": 3, "minor": 238}, "hashValue": "sum", "filename": "` + file +
			`", "downloadUrl": "https://vstsagentpackage.azureedge.net/agent/3.238.0/` + file + `"}]}`
	}
	_, err := reply.WriteString(body)
	return reply.Result(), err
}

func TestAServersOfferIsCorrected(t *testing.T) {
	p, _ := loadPlatform("ONEJOB_URL=http://127.0.0.1/tfs/collection", "ONEJOB_TOKEN=token")
	service := p.Open(driver.Dependencies{Transport: legacyServerTransport{}, Log: slog.New(slog.DiscardHandler)})
	offer, err := service.PackageSource().GetOfferedPackage(t.Context())
	if want := "https://download.agent.dev.azure.com/agent/3.238.0/vsts-agent-"; err != nil || !strings.HasPrefix(offer.URL, want) || offer.SHA256 != "sum" {
		t.Errorf("got %+v, %v", offer, err)
	}
}

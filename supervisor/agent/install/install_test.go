package install

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"onejob/supervisor/container/layout"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/driver"
)

// vendorServer is a vendor with releases 1.0 and 2.0, and a mirror that has 1.0.
type vendorServer struct {
	*httptest.Server
	files  map[string][]byte
	vendor driver.PackageSource
}

func newVendorServer(t *testing.T) *vendorServer {
	s := &vendorServer{files: map[string][]byte{}}
	for _, version := range []string{"1.0", "2.0"} {
		pkg, name := buildAgentPackage(t, version), "agent-"+version+".tar.gz"
		s.files["/public/"+name] = pkg
		s.files["/releases/tags/v"+version] = fmt.Appendf(nil, `{"tag_name":"v%s","body":"- %s %s"}`, version, name, computeSHA256(pkg))
	}
	s.files["/releases/latest"] = s.files["/releases/tags/v2.0"]
	s.files["/mirror/agent-1.0.tar.gz"] = buildAgentPackage(t, "1.0")
	s.files["/mirror/agent-1.0.tar.gz.sha256"] = []byte(computeSHA256(buildAgentPackage(t, "1.0")) + "  agent-1.0.tar.gz\n")
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		content, ok := s.files[r.URL.Path]
		if !ok {
			http.NotFound(w, r)
			return
		}
		if strings.HasSuffix(r.URL.Path, ".gz") {
			w.Header().Set("Content-Encoding", "gzip")
		}
		_, _ = w.Write(content)
	}))
	t.Cleanup(s.Close)
	s.vendor = driver.PackageSource{
		ReleasesURL:  s.URL + "/releases",
		FileName:     func(version string) string { return "agent-" + version + ".tar.gz" },
		DownloadURL:  func(_, file string) string { return s.URL + "/public/" + file },
		ListenerPath: testListener,
	}
	return s
}

func (s *vendorServer) setOffer(pkg driver.Package, err error) {
	s.vendor.GetOfferedPackage = func(context.Context) (driver.Package, error) { return pkg, err }
}

func (s *vendorServer) runInstall(t *testing.T, req Request) error {
	_, err := Run(t.Context(), s.Client().Transport, s.vendor, req, discardLogger)
	return err
}

func formatExpectedTree(version string) string {
	return strings.ReplaceAll("bin/Test.Listener=# externals/node-#=# run.sh=#", "#", version)
}

func TestRunChoosesThePackage(t *testing.T) {
	sum := computeSHA256(buildAgentPackage(t, "1.0"))
	for name, test := range map[string]struct {
		arrange func(*vendorServer) Request
		want    string
	}{
		"latest release":  {func(*vendorServer) Request { return Request{} }, "2.0"},
		"latest, by name": {func(*vendorServer) Request { return Request{Version: "latest"} }, "2.0"},
		"a version beats the offer": {func(s *vendorServer) Request {
			s.setOffer(driver.Package{}, errors.New("asked"))
			return Request{Version: "v1.0"}
		}, "1.0"},
		"a version and checksum need no release": {func(s *vendorServer) Request {
			delete(s.files, "/releases/tags/v1.0")
			return Request{Version: "1.0", SHA256: strings.ToUpper(sum)}
		}, "1.0"},
		"a checksum for each architecture": {func(*vendorServer) Request {
			return Request{Version: "1.0", SHA256: computeSHA256(nil) + ", " + sum}
		}, "1.0"},
		"a mirror needs no vendor": {func(s *vendorServer) Request {
			delete(s.files, "/releases/tags/v1.0")
			delete(s.files, "/public/agent-1.0.tar.gz")
			return Request{Version: "1.0", Mirror: s.URL + "/mirror/"}
		}, "1.0"},
		"a given checksum beats the mirror's": {func(s *vendorServer) Request {
			s.files["/mirror/agent-1.0.tar.gz.sha256"] = []byte(computeSHA256(nil))
			return Request{Version: "1.0", Mirror: s.URL + "/mirror", SHA256: sum}
		}, "1.0"},
		"offer": {func(s *vendorServer) Request {
			delete(s.files, "/releases/tags/v1.0")
			s.setOffer(driver.Package{Version: "1.0", URL: s.URL + "/public/agent-1.0.tar.gz", SHA256: strings.ToUpper(sum)}, nil)
			return Request{}
		}, "1.0"},
		"offer without a checksum": {func(s *vendorServer) Request {
			s.setOffer(driver.Package{Version: "1.0", URL: s.URL + "/public/agent-1.0.tar.gz?signature=x"}, nil)
			return Request{}
		}, "1.0"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newVendorServer(t)
			req := test.arrange(s)
			req.Dir = filepath.Join(t.TempDir(), "new", "agent")
			requireNoError(t, s.runInstall(t, req))
			assertTree(t, req.Dir, formatExpectedTree(test.want))
		})
	}
}

func TestFailedRunChangesNothing(t *testing.T) {
	errRefused := provider.Errorf(provider.Unauthorized, "token refused")
	given := func(req Request) func(*vendorServer) Request { return func(*vendorServer) Request { return req } }
	serving := func(path string, content []byte) func(*vendorServer) Request {
		return func(s *vendorServer) Request {
			s.files[path] = content
			return Request{}
		}
	}
	for name, test := range map[string]struct {
		arrange func(*vendorServer) Request
		kind    provider.ErrorKind
		mention string
	}{
		"bad version":              {given(Request{Version: "1/../2"}), provider.InvalidConfig, "is not a version"},
		"bad checksum":             {given(Request{Version: "1.0", SHA256: "abc"}), provider.InvalidConfig, "64 hexadecimal"},
		"empty checksum in a list": {given(Request{Version: "1.0", SHA256: computeSHA256(nil) + ","}), provider.InvalidConfig, "64 hexadecimal"},
		"no checksum matches":      {given(Request{Version: "1.0", SHA256: computeSHA256(nil) + "," + computeSHA256([]byte("x"))}), provider.Unexpected, "its SHA-256 is"},
		"bad mirror":               {given(Request{Version: "1.0", Mirror: "/srv"}), provider.InvalidConfig, "not an HTTP URL"},
		"checksum without version": {given(Request{SHA256: computeSHA256(nil)}), provider.InvalidConfig, "needs a version"},
		"mirror without version":   {func(s *vendorServer) Request { return Request{Mirror: s.URL} }, provider.InvalidConfig, "needs a version"},
		"unknown version":          {given(Request{Version: "3.0"}), provider.InvalidConfig, "404"},
		"tampered package":         {serving("/public/agent-2.0.tar.gz", buildAgentPackage(t, "6.6")), provider.Unexpected, "its SHA-256 is"},
		"release without checksum": {serving("/releases/latest", []byte(`{"tag_name":"v2.0"}`)), provider.Unexpected, "no checksum"},
		"a proxy's page":           {serving("/releases/latest", []byte("<html>")), provider.Unexpected, "is not a release"},
		"mirror with an empty checksum": {func(s *vendorServer) Request {
			s.files["/mirror/agent-1.0.tar.gz.sha256"] = nil
			return Request{Version: "1.0", Mirror: s.URL + "/mirror"}
		}, provider.Unexpected, "exactly one SHA-256"},
		"another vendor's package": {func(s *vendorServer) Request {
			s.vendor.ListenerPath = "bin/Other.Listener"
			return Request{}
		}, provider.Unexpected, "no executable bin/Other.Listener"},
		"failed offer": {func(s *vendorServer) Request {
			s.setOffer(driver.Package{}, errRefused)
			return Request{}
		}, provider.Unauthorized, "token refused"},
		"empty offer": {func(s *vendorServer) Request {
			s.setOffer(driver.Package{}, nil)
			return Request{}
		}, provider.Unexpected, "without a valid version or URL"},
	} {
		t.Run(name, func(t *testing.T) {
			s, dir := newVendorServer(t), t.TempDir()
			requireNoError(t, s.runInstall(t, Request{Dir: dir, Version: "1.0"}))
			req := test.arrange(s)
			req.Dir = dir
			assertError(t, s.runInstall(t, req), test.kind, test.mention)
			assertTree(t, dir, formatExpectedTree("1.0"))
		})
	}
}

func TestRunReplacesAnAgentAndSparesOtherFiles(t *testing.T) {
	s, dir := newVendorServer(t), t.TempDir()
	writeTestFile(t, dir, "_work/cache", "mine")
	requireNoError(t, s.runInstall(t, Request{Dir: dir, Version: "1.0"}))
	writeTestFile(t, dir, "bin/kubectl", "mine")
	requireNoError(t, s.runInstall(t, Request{Dir: dir, Version: "2.0"}))
	assertTree(t, dir, "_work/cache=mine bin/Test.Listener=2.0 bin/kubectl=mine externals/node-1.0=1.0 externals/node-2.0=2.0 run.sh=2.0")
}

func TestRunReplacesAnAgentThatUpdatedItself(t *testing.T) {
	dir := t.TempDir()
	writeTestFile(t, dir, "bin.1.5/Test.Listener", "1.5")
	requireNoError(t, os.Symlink(filepath.Join(dir, "bin.1.5"), filepath.Join(dir, "bin")))
	requireNoError(t, newVendorServer(t).runInstall(t, Request{Dir: dir}))
	assertTree(t, dir, "bin/Test.Listener=2.0 bin.1.5/Test.Listener=1.5 externals/node-2.0=2.0 run.sh=2.0")
}

func TestRunOverwritesNothingThatIsNoAgent(t *testing.T) {
	dir := t.TempDir()
	writeTestFile(t, dir, "bin/tool", "mine")
	assertError(t, newVendorServer(t).runInstall(t, Request{Dir: dir}), provider.InvalidConfig, "its bin would be overwritten")
	assertTree(t, dir, "bin/tool=mine")
}

func TestRunTakesNoFileNamedBinForAnAgent(t *testing.T) {
	dir := t.TempDir()
	writeTestFile(t, dir, "bin", "mine")
	assertError(t, newVendorServer(t).runInstall(t, Request{Dir: dir}), provider.InvalidConfig, "its bin would be overwritten")
	assertTree(t, dir, "bin=mine")
}

func TestRunTakesNoLoopOfLinksForAnAgent(t *testing.T) {
	dir := t.TempDir()
	writeTestFile(t, dir, "run.sh", "mine")
	requireNoError(t, os.Symlink("bin", filepath.Join(dir, "bin")))
	assertError(t, newVendorServer(t).runInstall(t, Request{Dir: dir}), provider.InvalidConfig, "would be overwritten")
	if kept, _ := os.ReadFile(filepath.Join(dir, "run.sh")); string(kept) != "mine" {
		t.Errorf("run.sh holds %q", kept)
	}
}

func TestRunRecoversFromAKilledInstall(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{layout.AgentMarkerFile, stagingDirName + "/archive", stagingDirName + "/" + testListener, "externals/node-2.0"} {
		writeTestFile(t, dir, name, "1.0")
	}
	requireNoError(t, newVendorServer(t).runInstall(t, Request{Dir: dir}))
	assertTree(t, dir, formatExpectedTree("2.0"))
}

func TestInterruptedPublishingLeavesNoListener(t *testing.T) {
	s, dir := newVendorServer(t), t.TempDir()
	requireNoError(t, s.runInstall(t, Request{Dir: dir, Version: "1.0"}))
	stage, err := openStagingArea(dir)
	requireNoError(t, err)
	// Replacing the stage's own folder breaks publishing half-way, as a kill would.
	writeTestFile(t, dir, stagingDirName+"/"+testListener, "2.0")
	writeTestFile(t, dir, stagingDirName+"/"+stagingDirName, "2.0")
	assertError(t, stage.publishAgent(testListener, slog.New(slog.DiscardHandler)), provider.InvalidConfig, "cannot write the agent")
	stage.close()
	if _, err := os.Stat(filepath.Join(dir, testListener)); err == nil {
		t.Error("a listener is present in a half-installed agent")
	}
	requireNoError(t, s.runInstall(t, Request{Dir: dir, Version: "1.0"}))
	assertTree(t, dir, formatExpectedTree("1.0"))
}

func TestRunNeedsAUsableDirectory(t *testing.T) {
	s, dir := newVendorServer(t), t.TempDir()
	writeTestFile(t, dir, "file", "")
	for _, bad := range []string{"", filepath.Join(dir, "file", "agent")} {
		assertError(t, s.runInstall(t, Request{Dir: bad}), provider.InvalidConfig, "ONEJOB_AGENT_DIR")
	}
}

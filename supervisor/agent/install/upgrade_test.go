package install

import (
	"testing"

	"onejob/supervisor/provider"
	"onejob/supervisor/provider/driver"
)

func TestUpgradeTakesOnlyANewerAgent(t *testing.T) {
	for current, newer := range map[string]bool{"1.0": true, "": true, "2.0": false, "10.0": false} {
		s, dir := newVendorServer(t), t.TempDir()
		pinned := Request{Dir: dir, Version: "1.0", SHA256: computeSHA256(buildAgentPackage(t, "1.0"))}
		requireNoError(t, s.runInstall(t, pinned))
		err := Upgrade(t.Context(), s.Client().Transport, s.vendor, pinned, current, discardLogger)
		if newer {
			requireNoError(t, err)
			assertTree(t, dir, "bin/Test.Listener=2.0 externals/node-1.0=1.0 externals/node-2.0=2.0 run.sh=2.0")
		} else {
			assertError(t, err, provider.VersionUnsupported, "the service offers 2.0")
			assertTree(t, dir, formatExpectedTree("1.0"))
		}
	}
}

func TestUpgradeGetsTheOfferedVersionFromTheMirror(t *testing.T) {
	s, dir := newVendorServer(t), t.TempDir()
	s.setOffer(driver.Package{Version: "1.0", URL: s.URL + "/out-of-reach", SHA256: computeSHA256(buildAgentPackage(t, "1.0"))}, nil)
	requireNoError(t, Upgrade(t.Context(), s.Client().Transport, s.vendor, Request{Dir: dir, Version: "0.9", Mirror: s.URL + "/mirror"}, "0.9", discardLogger))
	assertTree(t, dir, formatExpectedTree("1.0"))
}

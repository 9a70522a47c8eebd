package layout

import (
	"os"
	"testing"

	"onejob/supervisor/provider/driver"
)

func TestTheAgentsVersionComesFromItsManifest(t *testing.T) {
	profile := driver.Profile{ListenerName: "Runner.Listener"}
	for manifest, want := range map[string]string{
		`{"targets": {"net8": {"Newtonsoft.Json/13.0.3": {}, "Runner.Listener/2.324.0": {"dependencies": {"Sdk": "1.0.0"}}}}}`: "2.324.0",
		`{"targets": {"net8": {"Runner.Worker/2.324.0": {}}}}`:                                                                 "",
		`{"targets": {"net8": {"Runner.Listener/../../x": {}}}}`:                                                               "",
	} {
		dir := t.TempDir()
		if got := ReadAgentVersion(dir, profile); got != "" {
			t.Errorf("with no manifest, got %q", got)
		}
		if err := os.WriteFile(profile.ListenerPath(dir)+".deps.json", []byte(manifest), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := ReadAgentVersion(dir, profile); got != want {
			t.Errorf("%s: got %q, want %q", manifest, got, want)
		}
	}
}

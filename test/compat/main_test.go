// Package compat_test compares the current binary with the documented interface of the released commit, ee3fab7.
//
// Each test observes the product as a user would, and compares the result with a file in testdata that the same test
// recorded from the release. Additions pass. A difference passes only if testdata/corrections.json gives its reason.
// The wording of messages is not recorded.
//
// To record, unpack the release in DIR, run "go build ./cmd/onejob" there, and run the command below. The tests run
// twice because some of them read the settings that another one records.
//
//	TEST_ONEJOB_BINARY=DIR/onejob go test ./test/compat -count=2 -record DIR
package compat_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"onejob/test/harness/fixture"
)

var record = flag.String("record", "", "rewrite testdata from the release, whose source is in this directory")

// The settings name the vendors' real hosts, so the tests have no network.
func TestMain(m *testing.M) { os.Exit(fixture.MainIsolated(m)) }

// observations maps each observed item to its value.
type observations map[string]string

// correction is an intended difference from the release. Now is "(not shown)" if the item no longer exists.
type correction struct{ Now, Why string }

func loadRecording[T any](t testing.TB, topic string) (data T) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", topic+".json"))
	fixture.Must(t, err)
	fixture.Must(t, json.Unmarshal(text, &data))
	return data
}

func assertMatchesRecording(t testing.TB, topic string, seen observations) {
	t.Helper()
	if *record != "" {
		var text bytes.Buffer
		encoder := json.NewEncoder(&text)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		fixture.Must(t, encoder.Encode(seen))
		fixture.Must(t, os.WriteFile(filepath.Join("testdata", topic+".json"), text.Bytes(), 0o644))
		return
	}
	released, corrections := loadRecording[observations](t, topic), loadRecording[map[string]map[string]correction](t, "corrections")[topic]
	for thing, c := range corrections {
		if was, known := released[thing]; !known || was == c.Now || c.Why == "" {
			t.Errorf("%s: the correction changes nothing that was released, or gives no reason", thing)
		}
		released[thing] = c.Now
		if _, found := seen[thing]; !found {
			seen[thing] = "(not shown)"
		}
	}
	for _, thing := range slices.Sorted(maps.Keys(released)) {
		if now, found := seen[thing]; !found {
			t.Errorf("%s: it is gone; promised: %s", thing, released[thing])
		} else if now != released[thing] {
			t.Errorf("%s\n     now: %s\npromised: %s", thing, now, released[thing])
		}
	}
}

// addFields records the JSON type of every field of an object, at any depth.
func (f observations) addFields(t testing.TB, name, text string) (object map[string]any) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &object); err != nil {
		t.Fatalf("%s is %q: %v", name, text, err)
	}
	f.addType(name, object)
	return object
}

func (f observations) addType(path string, value any) {
	switch v := value.(type) {
	case map[string]any:
		f[path] = "object"
		delete(v, "peak_memory_bytes") // depends on the kernel; see TestConditionalFields
		for name, field := range v {
			f.addType(path+"."+name, field)
		}
	case []any:
		f[path] = "array"
		for _, item := range v {
			f.addType(path+"[]", item)
		}
	case string:
		f[path] = "string"
	case float64:
		f[path] = "number"
	case bool:
		f[path] = "boolean"
	}
}

// runCommand runs onejob with args and waits for it to exit.
func runCommand(r *fixture.Fixture, env []string, args ...string) (code int, c *fixture.Container) {
	r.T.Helper()
	c = r.Run(r.NewSpec(env...).WithArgs(args...))
	return c.WaitForExit().Code, c
}

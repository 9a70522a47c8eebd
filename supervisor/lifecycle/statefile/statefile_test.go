package statefile

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"onejob/supervisor/provider"
)

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func createStateDir(t *testing.T, text string) (dir string) {
	dir = t.TempDir()
	requireNoError(t, os.WriteFile(filepath.Join(dir, FileName), []byte(text), 0o644))
	return dir
}

func assertStoredRegistrations(t *testing.T, dir string, want ...provider.Registration) {
	t.Helper()
	if got, err := Load(dir); err != nil || !slices.Equal(got, want) {
		t.Errorf("loaded %v, %v; want %v", got, err, want)
	}
}

func assertFileCount(t *testing.T, dir string, count int) {
	t.Helper()
	if entries, _ := os.ReadDir(dir); len(entries) != count {
		t.Errorf("the directory holds %v, want %d entries", entries, count)
	}
}

var firstRegistration = provider.Registration{Name: "one", ID: 1}

// Never change the fixture: a volume can outlive the release that wrote to it.
func TestEveryReleaseOpensVersion1(t *testing.T) {
	fixture, err := os.ReadFile("testdata/version1.json")
	requireNoError(t, err)
	dir := t.TempDir()
	requireNoError(t, os.WriteFile(filepath.Join(dir, ".onejob-state.json"), fixture, 0o644))
	assertStoredRegistrations(t, dir, provider.Registration{Name: "ci-0a1b2c3d", ID: 101}, provider.Registration{Name: "ci-4e5f6a7b"})
}

func TestSavingNothingLeavesNoFile(t *testing.T) {
	dir := t.TempDir()
	requireNoError(t, Save(dir, nil))
	requireNoError(t, Save(dir, []provider.Registration{firstRegistration}))
	assertStoredRegistrations(t, dir, firstRegistration)
	requireNoError(t, Save(dir, nil))
	assertStoredRegistrations(t, dir)
	assertFileCount(t, dir, 0)
}

func TestAnUnusableFileIsAnError(t *testing.T) {
	for _, text := range []string{"", "{", "null", "[]", `{"version":2}`, `{"version":1,"registrations":3}`, `{"version":1}` + strings.Repeat(" ", maxFileBytes)} {
		if got, err := Load(createStateDir(t, text)); err == nil || got != nil {
			t.Errorf("%.40q gave %v, %v", text, got, err)
		}
	}
}

func TestBadEntriesAndUnknownFieldsAreSkipped(t *testing.T) {
	long := strings.Repeat("x", 257)
	assertStoredRegistrations(t, createStateDir(t, `{"version":1,"later":true,"registrations":[null,{"id":2},{"name":"a","id":-1},{"name":"`+long+`"},{"name":"one","id":1,"later":1}]}`), firstRegistration)
}

func TestOnlyTheNewestEntriesAreLoaded(t *testing.T) {
	var many []provider.Registration
	for n := range 100 {
		many = append(many, provider.Registration{Name: fmt.Sprint(n)})
	}
	dir := t.TempDir()
	requireNoError(t, Save(dir, many))
	assertStoredRegistrations(t, dir, many[100-32:]...)
}

func TestSaveNeverWritesThroughALink(t *testing.T) {
	dir, other := t.TempDir(), createStateDir(t, `{"version":1}`)
	for _, name := range []string{FileName, FileName + ".new"} {
		requireNoError(t, os.Symlink(filepath.Join(other, FileName), filepath.Join(dir, name)))
	}
	requireNoError(t, Save(dir, []provider.Registration{firstRegistration}))
	assertStoredRegistrations(t, dir, firstRegistration)
	assertStoredRegistrations(t, other)
}

func TestAFailedSaveLeavesNothingBehind(t *testing.T) {
	dir := t.TempDir()
	requireNoError(t, os.Mkdir(filepath.Join(dir, FileName), 0o755))
	if Save(dir, []provider.Registration{firstRegistration}) == nil {
		t.Error("it replaced a directory")
	}
	assertFileCount(t, dir, 1)
}

func TestAReaderNeverSeesHalfAFile(t *testing.T) {
	dir := t.TempDir()
	requireNoError(t, Save(dir, []provider.Registration{firstRegistration}))
	saved := make(chan error, 1)
	go func() {
		var err error
		for n := 0; n < 200 && err == nil; n++ {
			err = Save(dir, []provider.Registration{firstRegistration})
		}
		saved <- err
	}()
	for len(saved) == 0 && !t.Failed() {
		assertStoredRegistrations(t, dir, firstRegistration)
	}
	requireNoError(t, <-saved)
}

func FuzzParseIsBoundedAndSurvivesASave(f *testing.F) {
	fixture, err := os.ReadFile("testdata/version1.json")
	requireNoError(f, err)
	f.Add(fixture)
	f.Add([]byte(`{"version":1,"registrations":[null,{"name":"\ud800<","id":-1},{"name":"\u0000","id":9223372036854775807}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		got, err := parseRegistrations(data)
		if err != nil && got != nil || len(got) > maxEntries {
			t.Fatalf("parsed %v, %v", got, err)
		}
		if slices.ContainsFunc(got, func(r provider.Registration) bool { return r.Name == "" || len(r.Name) > 256 || r.ID < 0 }) {
			t.Fatalf("parsed a bad entry: %v", got)
		}
		if len(got) > 0 {
			dir := t.TempDir()
			requireNoError(t, Save(dir, got))
			assertStoredRegistrations(t, dir, got...)
		}
	})
}

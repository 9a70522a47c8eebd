package fsutil

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// createFiles creates each relative path under a new directory, with the path as its content.
func createFiles(t *testing.T, paths ...string) (root string) {
	t.Helper()
	root = RealPath(t.TempDir())
	for _, path := range paths {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(root, path)), 0o755))
		must(t, os.WriteFile(filepath.Join(root, path), []byte(path), 0o644))
	}
	return root
}

func TestDecodeTextHandlesByteOrderMarks(t *testing.T) {
	for _, data := range []string{"ab", "\xef\xbb\xbfab", "\xff\xfea\x00b\x00", "\xfe\xff\x00a\x00b"} {
		if got := DecodeText([]byte(data)); got != "ab" {
			t.Errorf("DecodeText(%q) = %q", data, got)
		}
	}
}

func TestReadFileRejectsOversizedFileAndFIFO(t *testing.T) {
	root := createFiles(t, "four")
	if data, err := ReadFile(root+"/four", 4); err != nil || string(data) != "four" {
		t.Errorf("at the limit: %q, %v", data, err)
	}
	if _, err := ReadFile(root+"/four", 3); err == nil {
		t.Error("a file over the limit was read")
	}
	must(t, syscall.Mkfifo(root+"/fifo", 0o600))
	if _, err := ReadFile(root+"/fifo", 4); err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Errorf("FIFO: %v", err)
	}
}

func TestWriteFileAtomicDoesNotFollowSymlinks(t *testing.T) {
	root := createFiles(t, "target")
	must(t, os.Symlink("target", root+"/file"))
	must(t, os.Symlink("target", root+"/file.new"))
	if _, _, err := OpenNoFollow(root + "/file"); err == nil {
		t.Error("OpenNoFollow opened a symlink")
	}
	must(t, WriteFileAtomic(root+"/file", []byte("new")))
	for name, want := range map[string]string{"target": "target", "file": "new"} {
		if got, _ := os.ReadFile(filepath.Join(root, name)); string(got) != want {
			t.Errorf("%s contains %q, want %q", name, got, want)
		}
	}
}

func TestIsWithinComparesWholeSegments(t *testing.T) {
	for path, want := range map[string]bool{"/a": true, "/a/b": true, "/ab": false, "/": false} {
		if got := IsWithin(path, "/a"); got != want || !IsWithin(path, "/") {
			t.Errorf("IsWithin(%q, /a) = %t", path, got)
		}
	}
}

func TestResolveSymlinksListsLinksAndStopsAtCycle(t *testing.T) {
	root := createFiles(t, "dir/file")
	must(t, os.Symlink("dir", root+"/relative"))
	must(t, os.Symlink(root+"/relative", root+"/absolute"))
	links, resolved := ResolveSymlinks(root + "/absolute/missing")
	if !slices.Equal(links, []string{root + "/absolute", root + "/relative"}) || resolved != root+"/dir/missing" {
		t.Errorf("got %q and %q", links, resolved)
	}
	must(t, os.Symlink("cycle", root+"/cycle"))
	if links, _ := ResolveSymlinks(root + "/cycle"); len(links) != 40 {
		t.Errorf("a cycle gave %d links, want the kernel's limit of 40", len(links))
	}
}

package install

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"onejob/supervisor/container/layout"
	"onejob/supervisor/provider"
)

const testListener = "bin/Test.Listener"

var discardLogger = slog.New(slog.DiscardHandler)

type tarEntry struct {
	tar.Header
	content string
}

func newFileEntry(name string, mode int64, content string) tarEntry {
	return tarEntry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: mode, Size: int64(len(content))}, content}
}

func newSpecialEntry(kind byte, name, target string) tarEntry {
	return tarEntry{Typeflag: kind, Name: name, Linkname: target}
}

func buildTar(t testing.TB, entries ...tarEntry) []byte {
	t.Helper()
	var packed bytes.Buffer
	writer := tar.NewWriter(&packed)
	for _, e := range entries {
		requireNoError(t, writer.WriteHeader(&e.Header))
		_, err := writer.Write([]byte(e.content))
		requireNoError(t, err)
	}
	requireNoError(t, writer.Close())
	return packed.Bytes()
}

func compressGzip(t testing.TB, plain []byte) []byte {
	t.Helper()
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, err := writer.Write(plain)
	requireNoError(t, errors.Join(err, writer.Close()))
	return packed.Bytes()
}

// buildAgentPackage is laid out like the vendors' packages, and each file holds its version.
func buildAgentPackage(t testing.TB, version string) []byte {
	t.Helper()
	return compressGzip(t, buildTar(t,
		newSpecialEntry(tar.TypeDir, "./", ""),
		newFileEntry("./"+testListener, 0o755, version),
		newFileEntry("./externals/node-"+version, 0o755, version),
		newFileEntry("./run.sh", 0o755, version),
	))
}

func computeSHA256(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// listTree gives every file under dir as "name=content", and every empty folder as "name/".
func listTree(t *testing.T, dir string) string {
	t.Helper()
	var lines []string
	requireNoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, found fs.DirEntry, err error) error {
		if err != nil || name == "." || name == layout.AgentMarkerFile {
			return err
		}
		if found.IsDir() {
			children, err := os.ReadDir(filepath.Join(dir, name))
			if len(children) == 0 {
				lines = append(lines, name+"/")
			}
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, name))
		lines = append(lines, name+"="+string(content))
		return err
	}))
	return strings.Join(lines, " ")
}

func assertTree(t *testing.T, dir, want string) {
	t.Helper()
	if got := listTree(t, dir); got != want {
		t.Errorf("the directory holds\n%q, want\n%q", got, want)
	}
}

func assertError(t *testing.T, err error, kind provider.ErrorKind, mention string) {
	t.Helper()
	if !provider.IsKind(err, kind) || !strings.Contains(err.Error(), mention) {
		t.Fatalf("got error %v, want kind %d mentioning %q", err, kind, mention)
	}
}

func writeTestFile(t *testing.T, dir, name, content string) {
	t.Helper()
	full := filepath.Join(dir, name)
	requireNoError(t, os.MkdirAll(filepath.Dir(full), 0o755))
	requireNoError(t, os.WriteFile(full, []byte(content), 0o644))
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

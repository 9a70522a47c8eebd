package preflight

import (
	"debug/elf"
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"onejob/supervisor/config"
	"onejob/supervisor/container/layout"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/driver"
)

// encodeExecutable returns a minimal ELF file whose interpreter is loaderPath.
func encodeExecutable(t *testing.T, loaderPath string) []byte {
	const headerSize, segmentHeaderSize = 64, 56
	headers := struct {
		File    elf.Header64
		Segment elf.Prog64
	}{
		elf.Header64{Version: 1, Phoff: headerSize, Phentsize: segmentHeaderSize, Phnum: 1},
		elf.Prog64{Type: uint32(elf.PT_INTERP), Off: headerSize + segmentHeaderSize, Filesz: uint64(len(loaderPath) + 1)},
	}
	copy(headers.File.Ident[:], elf.ELFMAG+"\x02\x01\x01") // 64-bit, little-endian, version 1
	content, err := binary.Append(nil, binary.LittleEndian, headers)
	if err != nil {
		t.Fatal(err)
	}
	return append(content, loaderPath+"\x00"...)
}

// newChecker returns a Checker for an agent of version 2.336.0 with the given listener.
func newChecker(t *testing.T, listener []byte, requestedVersion string) Checker {
	dir := t.TempDir()
	for name, content := range map[string][]byte{"Listener": listener, "Listener.deps.json": []byte(`{"Listener/2.336.0":{}}`)} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	return Checker{
		Settings: &config.Settings{AgentVersion: requestedVersion},
		Profile:  driver.Profile{ListenerName: "Listener"},
		Layout:   &layout.Layout{InstallDir: dir, AgentDir: dir},
	}
}

func TestMissingLoaderFailsBothCheckAndRun(t *testing.T) {
	loaderPath := filepath.Join(t.TempDir(), "ld.so")
	checker := newChecker(t, encodeExecutable(t, loaderPath), "")
	if err := checker.VerifyCompatibility(t.Context()); !provider.IsKind(err, provider.InvalidConfig) || !strings.Contains(err.Error(), loaderPath) {
		t.Errorf("VerifyCompatibility returned %v", err)
	}
	if results := checker.CheckCompatibility(t.Context()); len(results) != 1 || results[0].Err == nil {
		t.Errorf("CheckCompatibility returned %v", results)
	}

	if err := os.WriteFile(loaderPath, nil, 0o755); err != nil {
		t.Fatal(err)
	}
	if err := checker.VerifyCompatibility(t.Context()); err != nil {
		t.Errorf("with the loader, VerifyCompatibility returned %v", err)
	}
}

func TestCheckWarnsOnlyIfAnotherVersionIsRequested(t *testing.T) {
	for requestedVersion, expectedCount := range map[string]int{"": 0, "latest": 0, "2.336.0": 0, "v2.336.0": 0, "2.300.0": 1} {
		results := newChecker(t, []byte("#!/bin/sh\n"), requestedVersion).CheckCompatibility(t.Context())
		if len(results) != expectedCount || expectedCount == 1 && !results[0].IsWarning {
			t.Errorf("version %q: got %v", requestedVersion, results)
		}
	}
}

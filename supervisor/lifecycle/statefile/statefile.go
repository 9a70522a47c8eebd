// Package statefile reads and writes the list of registrations that the container's next start must remove if onejob
// is killed. The file holds names and IDs, and no secret.
package statefile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/provider"
)

const (
	// FileName is the state file's name in the agent's directory.
	FileName      = ".onejob-state.json"
	formatVersion = 1

	// A job can modify the file, so these limits bound the memory and the API calls that it can cause.
	maxFileBytes = 64 << 10
	maxEntries   = 32
	maxNameBytes = 256
)

type fileContents struct {
	Version       int                     `json:"version"`
	Registrations []provider.Registration `json:"registrations"`
}

// Load returns the registrations stored in dir, or nil if it has no state file.
func Load(dir string) ([]provider.Registration, error) {
	data, err := fsutil.ReadFile(filepath.Join(dir, FileName), maxFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the state file: %w", err)
	}
	return parseRegistrations(data)
}

// parseRegistrations decodes data, and returns its last maxEntries valid entries.
func parseRegistrations(data []byte) ([]provider.Registration, error) {
	var stored fileContents
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, fmt.Errorf("cannot read the state file: %w", err)
	}
	if stored.Version != formatVersion {
		return nil, fmt.Errorf("cannot read the state file: its version is %d, not %d", stored.Version, formatVersion)
	}
	valid := slices.DeleteFunc(stored.Registrations, func(entry provider.Registration) bool {
		return entry.Name == "" || len(entry.Name) > maxNameBytes || entry.ID < 0
	})
	return valid[max(len(valid)-maxEntries, 0):], nil
}

// Save atomically replaces the state file in dir, or removes it if registrations is empty.
// It does not call fsync, because the file has to survive only the process, and not a host crash.
func Save(dir string, registrations []provider.Registration) error {
	path := filepath.Join(dir, FileName)
	if len(registrations) == 0 {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	data, _ := json.Marshal(fileContents{formatVersion, registrations}) // no field's type can fail to encode
	return fsutil.WriteFileAtomic(path, append(data, '\n'))
}

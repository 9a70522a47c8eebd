// Package journal records each launch of the fake agent listener in its directory, for tests to read.
package journal

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// FileName is the journal's name in the agent's directory.
const FileName = ".fakeagent-launches"

// Launch is one start of the listener.
type Launch struct {
	Command string // run, configure, remove or --version
	Args    []string
	// Env is the process's environment. Secret inputs are replaced by their [HashSecret], so that the journal
	// does not leak them.
	Env  map[string]string
	Dir  string
	UID  int
	Time time.Time
}

// HashSecret returns the value that replaces secret in a launch's environment.
func HashSecret(secret string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(secret))) }

// Read returns the launches of command in the agent directory root, oldest first.
func Read(root, command string) []Launch {
	text, _ := os.ReadFile(filepath.Join(root, FileName)) // a missing file means no launches
	var launches []Launch
	for line := range strings.Lines(string(text)) {
		var launch Launch
		if json.Unmarshal([]byte(line), &launch) == nil && launch.Command == command {
			launches = append(launches, launch)
		}
	}
	return launches
}

// Append records the calling process as a launch of command in the agent directory root.
func Append(root, command string) error {
	dir, _ := os.Getwd() // empty if the directory was deleted
	launch := Launch{Command: command, Args: os.Args[1:], Env: map[string]string{}, Dir: dir, UID: os.Getuid(), Time: time.Now()}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		switch _, input, _ := strings.Cut(strings.ToUpper(name), "_INPUT_"); input {
		case "TOKEN", "PAT", "JITCONFIG", "PASSWORD", "CLIENTSECRET":
			value = HashSecret(value)
		}
		launch.Env[name] = value
	}
	f, err := os.OpenFile(filepath.Join(root, FileName), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(f).Encode(launch), f.Close())
}

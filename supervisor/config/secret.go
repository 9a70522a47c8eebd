package config

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"onejob/supervisor/hint"
	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/provider"
)

// MaxSecretSize is the size limit of a secret in bytes. It is far above any token or key.
const MaxSecretSize = 64 << 10

// Secret is a credential, configured as a value or as a file. It is formatted as "(secret)".
type Secret struct {
	// Source is the variable or flag that set the secret, or "" if it is unset.
	Source string
	// File, if set, is read on every use, so that the secret can be rotated.
	File string
	// Validate, if set, rejects a malformed value. Its error must not contain the value.
	Validate func(value string) error
	// SingleUse marks a just-in-time configuration, which is useless to a job once its runner has started.
	SingleUse bool
	// PinnedFile is a descriptor of File from before the last job, if that job had permission to move it.
	PinnedFile *os.File

	mu      sync.Mutex
	value   string // the configured value, or the last valid contents of File
	readErr error  // why the current contents of File are not used

	// lastAccepted is stored here, and not in a TokenSource, so that it outlives an iteration of ONEJOB_REPEAT.
	lastAccepted atomic.Pointer[string]
}

// IsSet reports whether the secret is configured.
func (s *Secret) IsSet() bool { return s.Source != "" }

// TreatAsPath reinterprets the configured value as the path of the secret's file.
func (s *Secret) TreatAsPath() {
	s.File = s.value
	s.value = ""
}

// DescribeSource returns Source for an error message, and adds the reason if File's current contents are not used.
func (s *Secret) DescribeSource() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.readErr != nil {
		return fmt.Sprintf("the last valid contents of %s, because now %s", s.Source, s.readErr)
	}
	return s.Source
}

// Read returns the secret's current value. If File is unreadable or invalid, it returns the last valid contents.
// If there are none, it returns an InvalidConfig error.
func (s *Secret) Read() (string, error) {
	contents, fileErr := s.readFile() // without the lock, because the volume may be unresponsive
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readErr = fileErr
	if contents != "" {
		s.value = contents
	}
	// The stored value can have been read before Validate was set.
	err := s.validateValue(s.value)
	if fileErr != nil && (err != nil || s.value == "") {
		err = fileErr
	}
	if err != nil {
		return "", provider.Errorf(provider.InvalidConfig, "%s: %w", s.Source, err)
	}
	return s.value, nil
}

// readFile returns the validated contents of File, or "" if File is unset.
func (s *Secret) readFile() (string, error) {
	if s.File == "" {
		return "", nil
	}
	data, err := fsutil.ReadFile(s.File, MaxSecretSize)
	mayBeSecret := !strings.HasPrefix(s.File, "/") && !strings.HasPrefix(s.File, ".")
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok && mayBeSecret {
		return "", hint.Wrap(fmt.Errorf("cannot read the file: %w", pathErr.Err), "set this to a path, or put the secret itself in the variable without _FILE")
	}
	if err != nil {
		return "", hint.Wrap(err, "mount a file that contains only the secret and that this user can read")
	}
	contents := TrimValue(fsutil.DecodeText(data))
	if contents == "" {
		return "", hint.Wrap(fmt.Errorf("%s is empty", s.File), "write the secret to it")
	}
	if strings.ContainsRune(contents, 0) {
		return "", hint.Wrap(fmt.Errorf("%s contains NUL bytes, as UTF-16 without a byte-order mark does", s.File), "save it as UTF-8")
	}
	if err := s.validateValue(contents); err != nil {
		return "", err
	}
	return contents, nil
}

func (s *Secret) validateValue(value string) error {
	if s.Validate == nil {
		return nil
	}
	return s.Validate(value)
}

// assignmentPattern matches a line of an env file. The underscore rules out a random secret that contains a =.
var assignmentPattern = regexp.MustCompile(`^(export\s+)?[A-Z]+(_[A-Z\d]+)+\s*=`)

// RejectEnvFileSyntax returns an error if the secret value has a variable's name before it, or a comment after it.
func RejectEnvFileSyntax(value string) error {
	if assignmentPattern.MatchString(value) {
		return hint.Wrap(errors.New("the value starts with NAME=, like a line of an env file"), "supply only the part after the =")
	}
	_, err := CutInlineComment(value)
	return err
}

func (s *Secret) String() string { return "(secret)" }

// LogValue redacts the secret in logs.
func (s *Secret) LogValue() slog.Value { return slog.StringValue(s.String()) }

// MarshalText redacts the secret in JSON.
func (s *Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

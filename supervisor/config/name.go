package config

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"onejob/supervisor/hint"
	"os"
	"strings"
	"unicode"
)

// MaxNameLength is GitHub's limit on an agent's name. Azure's is higher.
const MaxNameLength = 64

func (s *Settings) setName(name string) error {
	const forbidden = `"/:<>\|*?`
	switch {
	case len(name) > MaxNameLength:
		return hint.Wrap(fmt.Errorf("the name has %d characters, and the limit is %d", len(name), MaxNameLength), "shorten it, or use ONEJOB_NAME_PREFIX")
	case strings.ContainsAny(name, forbidden) || strings.ContainsFunc(name, unicode.IsControl) || name[0] == '-':
		return hint.Wrap(fmt.Errorf("%q starts with a dash or contains one of %s", name, forbidden), "use letters, digits, dots, dashes and underscores")
	}
	s.Name = name
	return nil
}

// ResolveAgentName returns ONEJOB_NAME, or else generates a new unique name.
func (s *Settings) ResolveAgentName() string {
	if s.Name != "" {
		return s.Name
	}
	prefix := s.NamePrefix
	if prefix == "" {
		prefix, _ = os.Hostname() // GenerateAgentName replaces an empty prefix
	}
	return GenerateAgentName(prefix)
}

// GenerateAgentName returns a unique name that starts with prefix, in which invalid characters are replaced.
func GenerateAgentName(prefix string) string {
	prefix = strings.Map(func(r rune) rune {
		if r < unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r)) || r == '.' || r == '_' {
			return r
		}
		return '-'
	}, prefix)
	prefix = cmp.Or(strings.Trim(prefix, "-"), "onejob")
	var random [4]byte
	_, _ = rand.Read(random[:]) // never fails
	suffix := "-" + hex.EncodeToString(random[:])
	return prefix[:min(len(prefix), MaxNameLength-len(suffix))] + suffix
}

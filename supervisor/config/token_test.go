package config

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"onejob/supervisor/provider"
)

// newTokenFile returns a secret with a file that does not exist yet, and a function that overwrites the file.
func newTokenFile(t *testing.T) (*Secret, func(contents string)) {
	secret := &Secret{Source: "ONEJOB_TOKEN_FILE", File: filepath.Join(t.TempDir(), "token"), Validate: ValidateToken}
	return secret, func(contents string) {
		if err := os.WriteFile(secret.File, []byte(contents), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestReadReturnsLastValidContents(t *testing.T) {
	secret, writeFile := newTokenFile(t)
	writeFile("valid")
	for _, contents := range []string{"valid", "<no value>", "", "Error: permission denied"} {
		writeFile(contents)
		if got, err := secret.Read(); got != "valid" || err != nil {
			t.Errorf("file %q: got %q, %v", contents, got, err)
		}
		if got := secret.DescribeSource(); strings.Contains(got, "last valid") != (contents != "valid") {
			t.Errorf("file %q: the source is described as %q", contents, got)
		}
	}
}

func TestReadRejectsInvalidValueStoredBeforeValidateWasSet(t *testing.T) {
	secret, writeFile := newTokenFile(t)
	writeFile("<no value>")
	secret.Validate = nil
	if _, err := secret.Read(); err != nil {
		t.Fatal(err)
	}
	secret.Validate = ValidateToken
	if got, err := secret.Read(); !provider.IsKind(err, provider.InvalidConfig) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestWithTokenRetriesAfterRejection(t *testing.T) {
	for name, test := range map[string]struct {
		contents, rotatedContents, acceptedToken string
		hadEffect                                bool
		want                                     []string
	}{
		"rotated during the call":     {contents: "old", rotatedContents: "new", acceptedToken: "new", want: []string{"old", "new"}},
		"well-formed corrupt value":   {contents: "null", rotatedContents: "null", acceptedToken: "old", want: []string{"null", "old"}},
		"two corrupt values":          {contents: "null", rotatedContents: "nil", acceptedToken: "old", want: []string{"null", "nil", "old"}},
		"revoked":                     {contents: "old", rotatedContents: "old", want: []string{"old"}},
		"the call may have an effect": {contents: "null", rotatedContents: "new", hadEffect: true, want: []string{"null"}},
	} {
		t.Run(name, func(t *testing.T) {
			secret, writeFile := newTokenFile(t)
			writeFile("old")
			if err := secret.TokenSource().WithToken(t.Context(), func(string) error { return nil }); err != nil {
				t.Fatal(err)
			}

			writeFile(test.contents)
			var got []string
			err := secret.TokenSource().WithToken(t.Context(), func(token string) error {
				got = append(got, token)
				if token == test.acceptedToken {
					return nil
				}
				writeFile(test.rotatedContents)
				return &provider.Error{Kind: provider.Unauthorized, Err: errors.New("401"), HadNoEffect: !test.hadEffect}
			})
			if !slices.Equal(got, test.want) || (err == nil) != (test.acceptedToken != "") {
				t.Errorf("sent %q and returned %v, want %q", got, err, test.want)
			}
		})
	}
}

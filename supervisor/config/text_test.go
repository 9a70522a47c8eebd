package config

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/provider"
)

func inUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func fileSecret(t testing.TB, content string) *Secret {
	path := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return &Secret{Source: "ONEJOB_TOKEN_FILE", File: path, Validate: ValidateToken}
}

// wantError checks that an error says something.
func wantError(t *testing.T, input string, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Errorf("%.60q: got %v, want an error with %q", input, err, phrase)
	}
}

var paddedTokens = []string{"t0ken", "t0ken\n", "t0ken\r\n", "\ufefft0ken", "  t0ken\t", `"t0ken"`, "'t0ken'\r", "\" t0ken \"\n\n", "\u00a0t0ken\u200b"}

func TestATokenIsTheSameHoweverItWasSaved(t *testing.T) {
	for _, form := range paddedTokens {
		settings, in := load(nil, "ONEJOB_TOKEN="+form)
		if got, err := settings.Token.Read(); got != "t0ken" || err != nil || in.Err() != nil {
			t.Errorf("variable %q: got %q, %v", form, got, err)
		}
		for _, content := range []string{
			form, inUTF16(binary.LittleEndian, "\ufeff"+form), inUTF16(binary.BigEndian, "\ufeff"+form),
		} {
			if got, err := fileSecret(t, content).Read(); got != "t0ken" || err != nil {
				t.Errorf("file %q: got %q, %v", content, got, err)
			}
		}
	}
}

func TestUTF16WithoutItsMarkIsRefusedWithThatCause(t *testing.T) {
	_, err := fileSecret(t, inUTF16(binary.LittleEndian, "t0ken\r\n")).Read()
	wantError(t, "UTF-16", err, "save it as UTF-8")
}

func TestWhatIsNoTokenIsRefusedWithItsCauseAndNotRepeated(t *testing.T) {
	for content, cause := range map[string]string{
		"s3cret\ns3cret": "more than one line", "Bearer s3cret": "a space", `"s3cret`: "stray quote", "“s3cret”": "stray quote",
		"${s3cret}": "never filled in", "<s3cret>": "never filled in", "\r\n": "is empty",
		strings.Repeat("s3cret", MaxSecretSize): "larger than the limit",
	} {
		_, err := fileSecret(t, content).Read()
		if wantError(t, content, err, cause); strings.Contains(fmt.Sprint(err), "s3cret") {
			t.Errorf("%v repeats the secret", err)
		}
	}
	_, err := (&Secret{Source: "ONEJOB_TOKEN_FILE", File: "s3cret"}).Read()
	if wantError(t, "a token for a path", err, "without _FILE"); strings.Contains(fmt.Sprint(err), "s3cret") {
		t.Errorf("%v repeats the secret", err)
	}
}

func TestASecretNeverPrints(t *testing.T) {
	settings, in := load(nil, "ONEJOB_TOKEN=s3cret", "ONEJOB_URL=https://me:s3cret@host/org")
	encoded, err := json.Marshal(&settings.Token)
	if text := fmt.Sprintf("%v %+v %s %v", &settings.Token, &settings.Token, encoded, in.Effective); err != nil || strings.Contains(text, "s3cret") {
		t.Errorf("got %s, %v", text, err)
	}
}

func FuzzSecret(f *testing.F) {
	for _, form := range paddedTokens {
		f.Add([]byte(form))
		f.Add([]byte(inUTF16(binary.LittleEndian, "\ufeff"+form)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		text := TrimValue(fsutil.DecodeText(data))
		if again := TrimValue(text); again != text {
			t.Errorf("cleaned to %q, then to %q", text, again)
		}
		token, err := (&Secret{value: text, Validate: ValidateToken}).Read()
		if err == nil && strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
			t.Errorf("%q cannot go into a header", token)
		}
	})
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90": 90 * time.Second, "90s": 90 * time.Second, "1h30m": 90 * time.Minute, "0.5": time.Second / 2, "5M": 5 * time.Minute, "OFF": provider.NoTimeout,
	} {
		if got, err := ParseDuration(text); got != want || err != nil {
			t.Errorf("%q: got %s, %v", text, got, err)
		}
	}
	for _, text := range []string{"-1", "-1s", "1d", "5 min", "1,5", ".", "00:05:00", "99999999999999999999"} {
		_, err := ParseDuration(text)
		wantError(t, text, err, "use 90, 90s, 1h30m or off")
	}
}

func FuzzDuration(f *testing.F) {
	for _, text := range []string{"90", "1h30m", "off", "0.5", "2562047h"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := ParseDuration(text)
		if again, _ := ParseDuration(got.String()); err == nil && (got < 0 || got > provider.NoTimeout || again != got) {
			t.Errorf("%q gave %s, which gives %s", text, got, again)
		}
	})
}

func TestBooleansInAnyUsualSpelling(t *testing.T) {
	for want, spellings := range map[bool]string{true: "1 true True TRUE yes Y on enabled $true", false: "0 false False no N OFF disabled $false"} {
		for text := range strings.FieldsSeq(spellings) {
			if got, err := ParseBool(text); got != want || err != nil {
				t.Errorf("%q: got %t, %v", text, got, err)
			}
		}
	}
	_, err := ParseBool("maybe")
	wantError(t, "maybe", err, "use true or false")
}

func TestNamesMatchWhateverTheirCaseSpacingOrEncoding(t *testing.T) {
	for other, want := range map[string]bool{"équipe linux": true, "E\u0301QUIPE\u00a0 Linux ": true, "Equipe Linux": false, "ÉquipeLinux": false} {
		if EqualNames("Équipe Linux", other) != want {
			t.Errorf("%q: want %t", other, want)
		}
	}
}

func FuzzURL(f *testing.F) {
	for _, address := range []string{"github.com/o/r", "HTTPS://me:pw@Host:443/a%20b/?q#f", "http://[::1]:8080/tfs", "o/r"} {
		f.Add(address)
	}
	f.Fuzz(func(t *testing.T, address string) {
		origin, segments, err := ParseURL(address)
		if err != nil {
			return
		}
		if origin.User != nil || origin.Hostname() == "" || origin.Scheme != "http" && origin.Scheme != "https" {
			t.Errorf("%q gave the origin %q", address, origin)
		}
		for _, segment := range segments {
			if segment == "" || segment == ".." || strings.Contains(segment, "/") {
				t.Errorf("%q gave the segment %q", address, segment)
			}
		}
	})
}

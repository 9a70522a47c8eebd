package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

func load(args []string, env ...string) (*Settings, *Input) {
	s := &Settings{}
	all := FlattenGroups(s.ServiceGroup([]string{"github", "azure"}), s.AgentGroup(), s.PackageGroup(), s.TimeoutGroup(), s.LogGroup(), s.StatusGroup())
	in := NewInput(args, env, all)
	in.ValidateVariableNames(all)
	in.SetFallback("POOL", in.Env.Get("PEER_POOL"), "PEER_POOL")
	in.Load(all)
	return s, in
}

func TestAFlagWinsOverOurVariableWhichWinsOverAPeers(t *testing.T) {
	for _, test := range []struct{ args, env, want string }{
		{"--pool flag", "ONEJOB_POOL=own PEER_POOL=peer", "flag"},
		{"--pool=first --pool=last", "", "last"},
		{"", "ONEJOB_POOL=own PEER_POOL=peer", "own"},
		{"", "ONEJOB_POOL= PEER_POOL=peer", "peer"},
		{"", `PEER_POOL=""`, "Default"},
	} {
		if s, in := load(strings.Fields(test.args), strings.Fields(test.env)...); s.Pool != test.want || in.Err() != nil {
			t.Errorf("%+v: got %q, %v", test, s.Pool, in.Err())
		}
	}
}

func TestEachMistakeIsNamedWithItsRemedy(t *testing.T) {
	for given, want := range map[string]string{
		"ONEJOB_IDLE_TIMOUT=1":  "did you mean ONEJOB_IDLE_TIMEOUT?",
		"ONEJOB_TOKNE=s3cret":   "did you mean ONEJOB_TOKEN?",
		"ONEJOB_TOKENFILE=/t":   "did you mean ONEJOB_TOKEN_FILE?",
		"onejob_token=s3cret":   "did you mean ONEJOB_TOKEN?",
		"\ufeffONEJOB_URL=x":    "did you mean ONEJOB_URL?",
		"ONEJOB_STOP_TIMEOUT=0": `"immediately" or "never"`,
		"ONEJOB_PLATFORM=gitla": "use one of github, azure",
		"ONEJOB_NAME=a/b":       "use letters, digits",
		"ONEJOB_LISTEN=http":    "use a port",
		"ONEJOB_LOG_LEVEL=loud": "use debug, info",
		"--idle-timout=1":       "did you mean --idle-timeout?",
		"--token=s3cret":        "every user can read a command line",
		"--pool":                "missing value",
		"s3cret":                "not a flag",
	} {
		_, in := load(nil, given)
		if !strings.Contains(strings.ToUpper(given), EnvPrefix) {
			_, in = load([]string{given})
		}
		if wantError(t, given, in.Err(), want); strings.Contains(fmt.Sprint(in.Err()), "s3cret") {
			t.Errorf("%v repeats the secret", in.Err())
		}
	}
}

func TestVariablesThatAreNoSlipDoNotStopAStart(t *testing.T) {
	_, in := load(nil, "ONEJOB_PORT_8080_TCP=x", "ONEJOB_SERVICE_HOST=x", "ONEJOB_PORT=x", "ONEJOB_FAVOURITE_COLOUR=x")
	if in.Err() != nil || len(in.Warnings) != 1 || !strings.HasPrefix(in.Warnings[0].Error(), "ONEJOB_FAVOURITE_COLOUR") {
		t.Errorf("got %v and %q", in.Err(), in.Warnings)
	}
}

func TestAChildGetsNoSecretAndEveryOtherVariable(t *testing.T) {
	const secret = "a-secret-long-enough"
	kept := []string{"EMPTY=", "dotted.name=1", "QUOTED=' x '"}
	_, in := load(nil, append([]string{"ONEJOB_TOKEN=" + secret + "\n", "ONEJOB_POOL=p", "peer_token=other", "COPY=Bearer " + secret}, kept...)...)
	in.Legacy.HiddenVariables = []string{"PEER_TOKEN"}
	if got := in.buildChildEnv(); !slices.Equal(got, kept) {
		t.Errorf("got %q", got)
	}
}

func TestALongOrOddHostNameStillGivesAValidName(t *testing.T) {
	valid := regexp.MustCompile(`^[A-Za-z0-9._][A-Za-z0-9._-]{0,63}$`)
	host := strings.Repeat("h", 58) + "-x7k2"
	for _, prefix := range []string{host, "", "büro agent/1", "---"} {
		s := Settings{NamePrefix: prefix}
		if name := s.ResolveAgentName(); !valid.MatchString(name) || name == s.ResolveAgentName() {
			t.Errorf("%q gave %q", prefix, name)
		}
	}
}

func FuzzFlags(f *testing.F) {
	f.Add("--pool\x00p\x00--allow-http\x00--stop-timeout=1m", "ONEJOB_NAME=n\x00ONEJOB_LISTEN=80\x00ONEJOB_TOKNE=x")
	f.Add("--name=\x00--\x00-x", "ONEJOB_\x00=\x00ONEJOB_URL=a@b")
	f.Fuzz(func(t *testing.T, args, env string) {
		fields := func(text string) []string { return strings.FieldsFunc(text, func(r rune) bool { return r == 0 }) }
		s, in := load(fields(args), fields(env)...)
		if in.Err() != nil {
			return
		}
		l := s.Timeouts
		if slices.Min([]time.Duration{l.Stop, l.Idle, l.Connect, l.Outage, l.CheckInterval, l.Job, l.Exit, l.Remove}) <= 0 {
			t.Errorf("accepted the limits %+v", l)
		}
		if name := s.ResolveAgentName(); name == "" || len(name) > MaxNameLength || name[0] == '-' || s.Pool == "" {
			t.Errorf("accepted the name %q in the pool %q", name, s.Pool)
		}
	})
}

func TestLoadRejectsInlineCommentInVariable(t *testing.T) {
	for value, isRejected := range map[string]bool{
		"build  # production": true, "build #production": true, "build\t#1": true, `"build" # production`: true, "build #1 of 2": true, "# unset": true,
		"agent #2": false, "C#": false, "C# builds": false,
	} {
		var name, pool string
		settings := []Setting{{Name: "NAME", Value: String("NAME", &name)}, {Name: "POOL", Value: String("NAME", &pool), AllowsHash: true}}
		in := NewInput(nil, Env{"ONEJOB_NAME=" + value}, settings)
		in.Load(settings)
		if err := in.Err(); isRejected != (err != nil) || isRejected && !strings.Contains(err.Error(), "ONEJOB_NAME: the value ends in a # comment") {
			t.Errorf("variable %q: error %v, expected a rejection: %t", value, err, isRejected)
		}
		in = NewInput([]string{"--name", value}, Env{"ONEJOB_POOL=" + value}, settings)
		in.Load(settings)
		if in.Err() != nil || name != value || pool != value {
			t.Errorf("literal %q: name %q, pool %q, error %v", value, name, pool, in.Err())
		}
	}
}

func TestValidateVariableNamesWarnsOfCRLineEndings(t *testing.T) {
	in := NewInput(nil, Env{"RUNNER_SCOPE=org\rACCESS_TOKEN=secret\r", "CRLF=value\r"}, nil)
	in.ValidateVariableNames(nil)
	if len(in.Warnings) != 1 || !strings.HasPrefix(in.Warnings[0].Error(), "RUNNER_SCOPE: the value contains other variables") {
		t.Errorf("warnings %q, expected one for RUNNER_SCOPE", in.Warnings)
	}
}

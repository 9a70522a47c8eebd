package github

import "testing"

func TestTheSummaryOfAJITConfigurationHasItsURL(t *testing.T) {
	for runner, want := range map[string]string{
		`{"AgentName":"a","GitHubUrl":"https://github.com/o/r"}`:    "https://github.com/o/r",
		`{"AgentName":"a","gitHubUrl":"https://me:pw@git.corp/o/"}`: "https://git.corp/o",
		`{"AgentName":"a","GitHubUrl":null}`:                        "",
	} {
		p, in := loadPlatform("ONEJOB_JIT_CONFIG=" + encodeJITConfig([]byte(runner)))
		if got := p.Summary().URL; got != want || in.Err() != nil {
			t.Errorf("%s: got %q, %v; want %q", runner, got, in.Err(), want)
		}
	}
}

package repeat

import (
	"testing"

	"onejob/test/harness/fixture"
)

func TestNextIterationUsesLastValidToken(t *testing.T) {
	t.Parallel()
	for name, contents := range map[string]string{"malformed": "<no value>", "well-formed": "null"} {
		t.Run(name, func(t *testing.T) {
			fixture.ForEachRepeatPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
				c := r.StartIdle(repeat, "ONEJOB_TOKEN", "ONEJOB_TOKEN_FILE="+r.WriteSecret("token", r.Service.Token()))
				r.WriteSecret("token", contents)
				r.RunNextJob("true")
				r.RunNextJob("true")
				c.WaitForNthPhase("idle", 3)
				r.StopAndAssertEmptyPool(c)
			})
		})
	}
}

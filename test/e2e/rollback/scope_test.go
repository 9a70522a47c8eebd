package rollback

// These tests cover paths that are in scope although the image does not show it.

import (
	"testing"

	"onejob/test/sim"
)

func TestPathThatTheBeforeHookMakesWritableIsRolledBack(t *testing.T) {
	t.Parallel()
	const startDaemon = "sleep 1000 >/dev/null 2>&1 &"
	for name, test := range map[string]struct{ setting, daemon string }{
		"restart":            {"ONEJOB_REPEAT=false", ""},
		"repeat":             {repeatEnv, ""},
		"repeat with daemon": {repeatEnv, startDaemon},
	} {
		t.Run(name, func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformGitHub, "mkdir -p opt/app; echo image >opt/app/config")
			hook := b.ToContainerPaths(b.WriteScript("hook", "mkdir -p /opt/cache; chown -R 1500 /opt/cache /opt/app; "+test.daemon))
			spec := b.newUserSpec(test.setting, "ONEJOB_BEFORE_HOOK="+hook, "ONEJOB_TRUST_JOBS=true")
			c := b.Run(spec)
			for index := range 3 {
				if index > 0 && test.setting != repeatEnv {
					c.AssertExit(0)
					c = b.Run(spec)
				}
				b.runJobAfterCapture(c, `cd /opt; [ "$(echo $(ls cache; cat app/*))" = image ]; echo job | tee cache/login >>app/config`)
			}
		})
	}
}

func TestPodsSharedMemoryIsRolledBackWithoutRepeat(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	dir := b.addSharedMemory()
	b.runOnHost(dir, "echo 1 >ring-buffer")
	b.runJob("echo token >/dev/shm/login", "KUBERNETES_SERVICE_HOST=127.0.0.1")
	b.assertEntries(dir, "ring-buffer")
}

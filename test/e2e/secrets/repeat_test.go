package secrets

import (
	"net"
	"net/http"
	"path/filepath"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

const repeat = "ONEJOB_REPEAT=true"

func dockerSocket(r *fixture.Fixture) string { return r.Agent.Home + "/docker.sock" }

// serve answers one route on a socket.
func serve(r *fixture.Fixture, path, route string) {
	socket, err := net.Listen("unix", path)
	fixture.Must(r.T, err)
	r.T.Cleanup(func() { _ = socket.Close() })
	routes := http.NewServeMux()
	routes.HandleFunc(route, func(http.ResponseWriter, *http.Request) {})
	go func() { _ = http.Serve(socket, routes) }()
}

const leaveSocket = `perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(Local => shift, Listen => 1) or die' `

func nextJob(r *fixture.Fixture, script string) string {
	r.T.Helper()
	return r.AssertJobResult(r.Service.QueueJob(sim.NewScriptJob(script)), sim.Succeeded).Log
}

func TestNoJobFollowsOneThatMovedTheSecretsFile(t *testing.T) {
	t.Parallel()
	for name, rewrites := range map[string]bool{"and left nothing": false, "which a hook then wrote anew": true} {
		t.Run(name, func(t *testing.T) {
			forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
				file := r.WriteSecret("a/token", r.Service.Token())
				dir, env := filepath.Dir(file), []string{repeat}
				if rewrites {
					env = append(env, "ONEJOB_BEFORE_HOOK="+r.WriteScript("hook", "mkdir -p "+dir+"; echo "+r.Service.Token()+" >"+file))
				}
				c := r.Run(newTokenFileSpec(r, file, env...))
				nextJob(r, "mv "+dir+" "+dir+".old")
				c.AssertExit(64)
				c.WaitForLine("the last job may have moved the file")
				r.AssertPool()
			})
		})
	}
}

func TestARotationBetweenJobsIsNoMove(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		file := r.WriteSecret("token", r.Service.Token())
		_, latch := r.QueueBlockedJob()
		c := r.Run(newTokenFileSpec(r, file, repeat))
		latch.WaitUntilReached()
		r.WriteSecret("token", r.Service.IssueToken(sim.TokenSpec{}))
		latch.Release()
		fixture.AssertContains(t, nextJob(r, "! cat "+file), "Permission denied")
		stopAndAssertSuccess(c)
	})
}

func TestASocketThatAJobLeftIsNoDockerEngine(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]string{"a dead one": leaveSocket, "a link to another server's": `ln -s "$HOME/other.sock" `} {
		t.Run(name, func(t *testing.T) {
			forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
				serve(r, r.Agent.Home+"/other.sock", "/other")
				file := r.WriteSecret("token", r.Service.Token())
				c := r.Run(newTokenFileSpec(r, file, repeat))
				nextJob(r, leave+dockerSocket(r))
				read := "test -S " + dockerSocket(r) + " && ! cat " + file
				fixture.AssertContains(t, nextJob(r, read), "Permission denied")
				stopAndAssertSuccess(c)
				fixture.AssertContains(t, runJobForLog(r, newTokenFileSpec(r, file), read), "Permission denied") // after a restart
			})
		})
	}
}

func TestASocketThatAJobLeftDoesNotExcuseAChangedAgent(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	r.RequireFakeAgent()
	layer := r.NewOverlay("true")
	runJobForLog(r, layer.NewSpec(), leaveSocket+"/fixture/docker.sock; touch /agent/bin/planted")
	c := r.Run(layer.NewSpec("ONEJOB_CLEAN=false"))
	c.WaitForLine("replacing the agent, which was modified after the container was created")
}

func TestAMountedSocketCountsWhileItsEngineIsDown(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	runJobForLog(r, r.NewSpec(), leaveSocket+r.Agent.Home+"/down.sock")
	spec := newTokenFileSpec(r, r.WriteFile("token", r.Service.Token()))
	spec.Mounts = []harness.Mount{harness.Bind(r.Agent.Home+"/down.sock", r.WriteFile("docker.sock", ""))}
	fixture.AssertContains(t, r.RunJob(spec, "true").Output(), "jobs have a Docker daemon")
}

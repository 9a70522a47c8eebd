package runner_test

import (
	"os"
	"os/exec"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// action unpacks an archive and moves it into the tool cache, as the setup actions do.
const action = `const fs = require("fs"), run = require("child_process").execSync, env = process.env;
const unpacked = fs.mkdtempSync(env.RUNNER_TEMP + "/x");
run("tar -xzf widgets.tgz -C " + unpacked);
fs.renameSync(unpacked, env.RUNNER_TOOL_CACHE + "/widgets");
console.log("the action read " + fs.readFileSync(env.RUNNER_TOOL_CACHE + "/widgets/note"));
try { fs.readFileSync(env.SECRET_PATH) } catch (error) { console.log("the secret gave " + error.code) }`

func TestACheckoutAJavaScriptActionAndAnArchiveWorkWhenConfined(t *testing.T) {
	r := newFixture(t)
	node, err := exec.LookPath("node")
	if err != nil {
		fixture.SkipUnsupported(t, "a JavaScript action needs node")
	}
	for _, dir := range []string{r.Agent.Dir + "/externals/node20/bin", r.Agent.Home + "/origin"} {
		fixture.Must(t, os.MkdirAll(dir, 0o755))
	}
	fixture.Must(t, os.Symlink(node, r.Agent.Dir+"/externals/node20/bin/node"))
	r.WriteFile("origin/action.yml", "name: unpack\nruns: {using: node20, main: index.js}\n")
	r.WriteFile("origin/index.js", action)
	r.WriteFile("origin/note", "42 widgets")
	commit := exec.Command("sh", "-ec", "git init -q; git add .; git -c user.name=test -c user.email=test@example.com commit -qm widgets")
	commit.Dir, commit.Env = r.Agent.Home+"/origin", r.Agent.Env()
	fixture.Must(t, commit.Run())

	secret := r.WriteSecret("token", r.Service.Token())
	job := r.Service.QueueJob(sim.JobSpec{Steps: []sim.Step{
		{Run: `git init -q; git fetch -q --depth=1 "file://$HOME/origin"; git checkout -q FETCH_HEAD; git gc -q; tar -czf widgets.tgz note`},
		{Uses: "./"},
	}})
	assertRemoved(r, r.Start("ONEJOB_TOKEN", "ONEJOB_TOKEN_FILE="+secret, "SECRET_PATH="+secret), 0, "completed")
	fixture.AssertContains(t, r.AssertJobResult(job, sim.Succeeded).Log, "the action read 42 widgets", "the secret gave EACCES")
}

package migration

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// Where onejob does something other than the old entrypoint did, it refuses or says so. These tests hold that.

func TestASetUpWhoseAgentStayedIsToldHowToKeepIt(t *testing.T) {
	t.Parallel()
	const startSh = "AZP_URL=$URL AZP_TOKEN=$TOKEN"
	for _, test := range []struct{ name, platform, env, args, blamed string }{
		{"start.sh", sim.PlatformAzure, startSh, "", "AZP_URL is set and the command has no --once"},
		{"start.sh with --once", sim.PlatformAzure, startSh, "--once", ""},
		{"run.sh with --once", sim.PlatformAzure, startSh, "./run.sh --once", ""},
		{"start.sh, restarted", sim.PlatformAzure, startSh + " ONEJOB_REPEAT=false", "", ""},
		{"myoung34", sim.PlatformGitHub, "REPO_URL=$URL ACCESS_TOKEN=$TOKEN", "", "EPHEMERAL is not set"},
		{"myoung34 with EPHEMERAL", sim.PlatformGitHub, "REPO_URL=$URL ACCESS_TOKEN=$TOKEN EPHEMERAL=1", "", ""},
	} {
		fixture.RunSubtest(t, test.name, test.platform, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			c, _ := r.RunJobWithLog(peerSpec(r, strings.Fields(test.env)...).WithArgs(strings.Fields(test.args)...), "true")
			if test.blamed == "" {
				fixture.AssertNotContains(t, c.Output(), "ran jobs continuously")
				return
			}
			c.AssertLog("configuration warning", fixture.Attrs{"detail": test.blamed, "hint": "set ONEJOB_REPEAT=true"})
			_, afterTheJob, _ := strings.Cut(c.Output(), `"msg":"removed"`)
			fixture.AssertContains(t, afterTheJob, test.blamed)
		})
	}
}

func TestRepeatingIsNotAdvisedWhereItIsOn(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	c := r.Run(peerSpec(r, "AZP_URL=$URL", "AZP_TOKEN=$TOKEN", "ONEJOB_REPEAT=true", "ONEJOB_STOP_TIMEOUT=2m"))
	c.WaitForPhase("idle")
	c.Signal(syscall.SIGTERM)
	c.AssertExit(0)
	fixture.AssertContains(t, fixture.GetWarnings(c), "the pool's last agent")
	fixture.AssertNotContains(t, c.Output(), "ONEJOB_REPEAT=true")
}

func TestAMachineThatIsToBeDeployedToJoinsNoPool(t *testing.T) {
	t.Parallel()
	for _, env := range []string{
		"VSTS_AGENT_INPUT_DEPLOYMENTGROUPNAME=prod VSTS_AGENT_INPUT_DEPLOYMENTGROUP=true", "VSTS_AGENT_INPUT_DEPLOYMENTGROUP=True",
		"VSTS_AGENT_INPUT_DEPLOYMENTPOOLNAME=prod", "VSTS_AGENT_INPUT_MACHINEGROUPNAME=prod", "VSTS_AGENT_INPUT_environment=true",
	} {
		fixture.RunSubtest(t, env, sim.PlatformAzure, sim.Options{}, func(_ *testing.T, r *fixture.Fixture) {
			variable, _, _ := strings.Cut(env, "=")
			r.Start(strings.Fields(env)...).AssertStartFails(64, variable+": onejob registers only in agent pools")
		})
	}
	fixture.RunSubtest(t, "switched off", sim.PlatformAzure, sim.Options{}, func(_ *testing.T, r *fixture.Fixture) {
		r.RunJobWithLog(r.NewSpec("VSTS_AGENT_INPUT_DEPLOYMENTGROUP=false"), "true")
	})
}

func TestTheListenersOwnInputsSayWhereItRegisters(t *testing.T) {
	t.Parallel()
	for platform, env := range map[string]string{
		sim.PlatformAzure: "VSTS_AGENT_INPUT_URL=$URL VSTS_AGENT_INPUT_token=$TOKEN VSTS_AGENT_INPUT_pool=Linux vsts_agent_input_agent=box VSTS_AGENT_INPUT_Work=$HOME/mine gpu=",
		sim.PlatformGitHub: "ACTIONS_RUNNER_INPUT_URL=$URL ACTIONS_RUNNER_INPUT_PAT=$TOKEN ACTIONS_RUNNER_INPUT_RUNNERGROUP=Linux ACTIONS_RUNNER_INPUT_name=box " +
			"ACTIONS_RUNNER_INPUT_LABELS=gpu ACTIONS_RUNNER_INPUT_NO-DEFAULT-LABELS=true ACTIONS_RUNNER_INPUT_WORK=$HOME/mine",
	} {
		fixture.RunSubtest(t, platform, platform, sim.Options{Scope: sim.Organization}, func(t *testing.T, r *fixture.Fixture) {
			r.Service.AddPool("Linux")
			_, log := r.RunJobWithLog(peerSpec(r, strings.Fields(env)...), "pwd")
			if record := r.FindJobAgent(); record.Name != "box" || record.Pool != "Linux" || !record.HasMarker("gpu") || record.HasMarker("self-hosted") {
				t.Errorf("registered %+v", record)
			}
			fixture.AssertContains(t, log, r.Agent.Home+"/mine")
		})
	}
}

func TestTheLastAgentOfAnAzurePoolSaysSo(t *testing.T) {
	t.Parallel()
	fixture.RunSubtest(t, "alone", sim.PlatformAzure, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
		c, _ := r.RunJobWithLog(r.NewSpec(), "true")
		fixture.AssertContains(t, fixture.GetWarnings(c), "the pool's last agent", "ONEJOB_PLACEHOLDER=true", "ONEJOB_REPEAT=true")
	})
	fixture.RunSubtest(t, "beside an offline one", sim.PlatformAzure, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
		r.Service.SeedRecord(sim.UnmanagedAgent("other", time.Hour))
		fixture.AssertNotContains(t, r.RunJob(r.NewSpec(), "true").Output(), "last agent")
	})
	fixture.RunSubtest(t, "with no answer", sim.PlatformAzure, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
		r.Service.InjectFault(sim.Fault{On: sim.OpPools, By: sim.BySupervisor, Do: sim.Hang(), Skip: 1})
		c, _ := r.RunJobWithLog(r.NewSpec(), "true")
		fixture.AssertNotContains(t, c.Output(), "last agent")
	})
}

func TestCheckOfAnImageWithNoAgentAsksWhetherOneCanBeHad(t *testing.T) {
	for _, platform := range sim.Platforms {
		fixture.RunSubtest(t, platform, platform, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			empty, err := harness.NewEmptyAgent(platform)
			fixture.Must(t, err)
			spec := r.NewSpec("ONEJOB_AGENT_DIR=" + empty.Dir).WithArgs("check")
			c := r.Run(spec)
			c.AssertExit(64)
			fixture.AssertContains(t, c.Output(), "none can be downloaded", "set ONEJOB_AGENT_VERSION")

			r.Service.PublishPackage(sim.Package{Version: "4.0.0"})
			c = r.Run(spec)
			c.AssertExit(0)
			fixture.AssertContains(t, c.Output(), "each start downloads one")
		})
	}
}

func TestWhatTheOldScriptReadOrLeftSignedInIsNamed(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ platform, env, says string }{
		{sim.PlatformGitHub, "START_DOCKER_SERVICE=true", "START_DOCKER_SERVICE: the Docker daemon does not read DOCKER_OPTS"},
		{sim.PlatformGitHub, "RUNNER_REPO=acme/widgets", "/etc/environment: not loaded, so jobs do not get JAVA_HOME"},
		{sim.PlatformAzure, "AZP_CLIENTID=c", "AZP_CLIENTID: onejob does not run az login"},
	} {
		fixture.RunSubtest(t, test.env, test.platform, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			fixture.Must(t, os.MkdirAll(filepath.Join(r.Agent.Home, "etc/default"), 0o755))
			r.WriteFile("etc/default/docker", "# options\nDOCKER_OPTS=\"--mtu 1400\"\n")
			r.WriteFile("etc/environment", "JAVA_HOME=/opt/java\n")
			r.WriteScript("az", "")
			// The bad setting ends the start once the warnings are out.
			spec := r.NewSpec(test.env, r.PrependHomeToPath(), "ONEJOB_IDLE_TIMEOUT=soon")
			spec.Mounts = []harness.Mount{harness.Bind(filepath.Join(r.Agent.Home, "etc"), "/etc")}
			c := r.Run(spec)
			c.AssertExit(64)
			fixture.AssertContains(t, fixture.GetWarnings(c), test.says)
		})
	}
}

func TestARegistrationTokenIsNotTakenForAnAccessToken(t *testing.T) {
	t.Parallel()
	for _, variable := range []string{"ONEJOB_TOKEN", "ACCESS_TOKEN"} {
		fixture.RunSubtest(t, variable, sim.PlatformGitHub, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			const token = "AABBCCDDEEFFGGHHIIJJKKLL23456"
			c := r.Start("ONEJOB_TOKEN", variable+"="+token)
			c.AssertStartFails(64, variable+": this is a registration token", "ONEJOB_REGISTRATION_TOKEN")
			fixture.AssertNotContains(t, c.Output(), token)
		})
	}
}

func TestAListenerForAnotherCLibraryNamesTheLoader(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		program, err := os.ReadFile("/bin/true")
		fixture.Must(t, err)
		if !bytes.Contains(program, []byte("/ld-")) {
			fixture.SkipUnsupported(t, "/bin/true is not linked dynamically")
		}
		fixture.Must(t, os.Remove(r.Agent.ListenerPath()))
		fixture.Must(t, os.WriteFile(r.Agent.ListenerPath(), bytes.Replace(program, []byte("/ld-"), []byte("/no-"), 1), 0o755))
		r.Start().AssertStartFails(64, "needs the loader", "/no-", "another C library")
		c := r.StartCheck()
		c.AssertExit(64)
		fixture.AssertContains(t, c.Output(), "needs the loader")
	})
}

func TestAVersionThatIsNotTheInstalledOneIsSaid(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.RequireFakeAgent()
	const said = "ONEJOB_AGENT_VERSION: ignored: it requests version 2.300.0, but version 2.336.0 is already installed"
	c, _ := r.RunJobWithLog(r.NewSpec("ONEJOB_AGENT_VERSION=2.300.0"), "true")
	fixture.AssertContains(t, fixture.GetWarnings(c), said)
	c = r.StartCheck("ONEJOB_AGENT_VERSION=2.300.0")
	c.AssertExit(0)
	fixture.AssertContains(t, c.Output(), said)
	c, _ = r.RunJobWithLog(r.NewSpec("ONEJOB_AGENT_VERSION=v2.336.0"), "true")
	fixture.AssertNotContains(t, c.Output(), "is already installed")
}

func TestAdviceNamesTheVariableThatWasSet(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ platform, env, says string }{
		{sim.PlatformAzure, "AZP_POOL=Nowhere", "AZP_POOL: "},
		{sim.PlatformGitHub, "RUNNER_GROUP=Nowhere", "RUNNER_GROUP: "},
		{sim.PlatformGitHub, "ONEJOB_TOKEN RUNNER_TOKEN=$REGISTRATION RUNNER_GROUP=Nowhere", "check RUNNER_GROUP"},
		{sim.PlatformAzure, "AZP_AGENT_NAME=taken", "unset AZP_AGENT_NAME"},
		{sim.PlatformGitHub, "RUNNER_NAME=taken", "unset RUNNER_NAME"},
		{sim.PlatformGitHub, "ONEJOB_TOKEN RUNNER_TOKEN=$REGISTRATION RUNNER_NAME=taken", "unset RUNNER_NAME"},
	} {
		fixture.RunSubtest(t, test.env, test.platform, sim.Options{Scope: sim.Organization}, func(t *testing.T, r *fixture.Fixture) {
			r.Service.SeedRecord(sim.RecordSeed{Name: "taken", Online: true})
			env := []string{"ONEJOB_URL=$URL", "ONEJOB_TOKEN=$TOKEN", "ONEJOB_CONNECT_TIMEOUT=5s"}
			c := r.Run(peerSpec(r, append(env, strings.Fields(test.env)...)...))
			c.AssertExit(64)
			fixture.AssertContains(t, c.WaitForReport().Reason, test.says)
		})
	}
}

// docs/migration.md tells people to look for these two, to see that no entrypoint: or command: has displaced onejob.
func TestTheFirstLineAndStatusShowThatOnejobRuns(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	socket := "ONEJOB_STATUS_SOCKET=" + filepath.Join(r.Agent.Home, "s")
	absent := r.Run(r.NewSpec(socket).WithArgs("status"))
	absent.AssertExit(1)
	fixture.AssertContains(t, absent.Output(), "onejob is not running here")

	c := r.Start(socket, "ONEJOB_LOG_FORMAT")
	r.WaitForOnlineAgent()
	first, _, _ := strings.Cut(c.Output(), "\n")
	fixture.AssertContains(t, first, "msg=starting version=")
	r.Run(r.NewSpec(socket).WithArgs("status")).AssertExit(0)
}

package secrets

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// readByAnyName tries the file itself, and each way of giving it another name.
func readByAnyName(path string) string {
	return fmt.Sprintf(`set +e; f=%s; dir=$(dirname "$f"); test -f "$f" || exit 1
cat "$f" "/proc/1/root$f" "/proc/self/root$f"; sh "$f"
ln -s "$f" soft; cat soft
ln -L "$f" hard; cat hard
ln -L "$f" "$dir/beside"; cat "$dir/beside"; rm "$dir/beside"
perl -e 'rename $ARGV[0], "moved" or rename $ARGV[1], "folder"' "$(realpath "$f")" "$dir"; cat moved folder/*
unshare --user --map-root-user --mount sh -c "mount --rbind $dir /mnt; cat /mnt/*"
echo "$((6 * 7)) tried"`, path)
}

func TestAJobCannotReadASecretsFile(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		file := r.WriteSecret("token", r.Service.Token())
		log := runJobForLog(r, newTokenFileSpec(r, file), readByAnyName(file))
		fixture.AssertContains(t, log, "42 tried", "Permission denied")
		fixture.AssertNotContains(t, log, r.Service.Token())
		check := r.Run(newTokenFileSpec(r, file).WithArgs("check"))
		check.AssertExit(0)
		fixture.AssertContains(t, check.Output(), "hidden from jobs, which are confined")
		fixture.AssertContains(t, runJobForLog(r, newTokenFileSpec(r, file, trustJobs), "cat "+file), r.Service.Token())
	})
}

func TestEveryKindOfSecretsFileIsHidden(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		hidden := func(variable, secret string, env ...string) {
			file := r.WriteSecret("secret", secret)
			log := runJobForLog(r, r.NewSpec(append(env, "ONEJOB_TOKEN", variable+"="+file)...), "! cat "+file)
			fixture.AssertContains(t, log, "Permission denied")
		}
		if !r.IsGitHub() {
			hidden("AZP_TOKEN_FILE", r.Service.Token())
			hidden("ONEJOB_CLIENT_SECRET_FILE", sim.EntraClientSecret,
				append(r.Azure().ServicePrincipalEnv(), "AZURE_CLIENT_SECRET", "ONEJOB_CA_FILE="+r.WriteFile("ca.pem", string(sim.CAPEM())))...)
			return
		}
		hidden("ONEJOB_APP_KEY_FILE", string(sim.AppKeyPEM()), "ONEJOB_APP_ID="+sim.AppID)
		hidden("ONEJOB_APP_KEY", string(sim.AppKeyPEM()), "ONEJOB_APP_ID="+sim.AppID) // a path in place of the key
		var address []string
		if r.Agent.IsReal { // its configure drops a URL's port
			var stop func()
			address, stop = r.GitHub().StartDefaultPortProxy()
			t.Cleanup(stop)
		}
		hidden("ONEJOB_REGISTRATION_TOKEN_FILE", r.GitHub().IssueRegistrationToken(), address...)
	})
}

func TestASandboxedJobLosesNoOtherFile(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		neighbour, folder := r.WriteSecret("npm", "beside"), filepath.Dir(r.WriteSecret("pod/token", "below"))
		id, latch := r.QueueBlockedJob(sim.Step{Run: fmt.Sprintf(`set -e
echo $(cat %s %s/token %[2]s/later)
for place in "$PWD" "$HOME" /tmp /dev/shm; do
	new=$(mktemp -d -p "$place"); mkdir "$new/a" "$new/b"; cp /bin/true "$new/a/x"; ln "$new/a/x" "$new/b/y"
	perl -e 'rename $ARGV[0], $ARGV[1] or die $!' "$new/a" "$new/b/a"; "$new/b/a/x"; rm -r "$new"
done
head -c 1 /dev/urandom /proc/cpuinfo /proc/self/status /sys/kernel/mm/transparent_hugepage/enabled /etc/passwd >/dev/null
echo piped | cat /dev/stdin; sleep 600 & cat /proc/$!/environ >/dev/null; kill $!`, neighbour, folder)})
		c := r.Run(newTokenFileSpec(r, r.WriteSecret("token", r.Service.Token())))
		latch.WaitUntilReached()
		r.WriteSecret("pod/later", "later")
		latch.Release()
		c.AssertExit(0)
		fixture.AssertContains(t, r.AssertJobResult(id, sim.Succeeded).Log, "beside"+"below"+"later")
	})
}

// project writes a volume's next version as the kubelet does: a new folder, then a new link to it.
func project(r *fixture.Fixture, version, token string) (file string) {
	dir := r.SecretsDir()
	r.WriteSecret(version+"/token", token)
	fixture.Must(r.T, os.Symlink(version, dir+"/..data_tmp"))
	fixture.Must(r.T, os.Rename(dir+"/..data_tmp", dir+"/..data"))
	_ = os.Symlink("..data/token", dir+"/token") // it is there after the first time
	return dir + "/token"
}

func TestARotatedSecretStaysHiddenAndIsUsed(t *testing.T) {
	t.Parallel()
	for name, rotate := range map[string]func(r *fixture.Fixture, version, token string) string{
		"by Kubernetes": project,
		"by a rename":   func(r *fixture.Fixture, _, token string) string { return r.WriteSecret("token", token) },
		"by Kubernetes, which had begun at the start": func(r *fixture.Fixture, version, token string) string {
			fixture.Must(r.T, os.MkdirAll(r.SecretsDir()+"/..2", 0o755))
			return project(r, version, token)
		},
	} {
		t.Run(name, func(t *testing.T) {
			forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
				file := rotate(r.DisableAutoRemove(), "..1", r.Service.Token())
				id, latch := r.QueueBlockedJob(sim.Step{Run: "cat " + filepath.Dir(file) + "/..?/token || true; " + readByAnyName(file)})
				c := r.Run(newTokenFileSpec(r, file))
				latch.WaitUntilReached()
				next := r.Service.IssueToken(sim.TokenSpec{})
				rotate(r, "..2", next)
				r.Service.RevokeToken(r.Service.Token())
				latch.Release()
				c.AssertExit(0)
				log := r.AssertJobResult(id, sim.Succeeded).Log
				fixture.AssertContains(t, log, "42 tried")
				fixture.AssertNotContains(t, log, next, r.Service.Token())
				r.AssertPool()
			})
		})
	}
}

func TestASecretIsHiddenInEachMountAndThroughALinkInTheHome(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		original, link := r.WriteSecret("token", r.Service.Token()), r.Agent.Home+"/token"
		fixture.Must(t, os.Symlink("/mnt/token", link))
		spec := newTokenFileSpec(r, "../home/token")
		spec.Mounts = []harness.Mount{harness.Bind(r.SecretsDir(), "/mnt")}
		log := runJobForLog(r, spec, "! cat /mnt/token "+original+" "+link)
		if denied := strings.Count(log, "Permission denied"); denied != 3 {
			t.Errorf("%d of 3 names are closed:\n%s", denied, log)
		}
	})
}

func TestAFileThatCannotBeHiddenIsRefused(t *testing.T) {
	t.Parallel()
	for name, arrange := range map[string]func(*fixture.Fixture) (harness.Spec, string){
		"in the home": func(r *fixture.Fixture) (harness.Spec, string) {
			return newTokenFileSpec(r, r.WriteFile("token", r.Service.Token())), "jobs create files in " + r.Agent.Home
		},
		"beside the agent": func(r *fixture.Fixture) (harness.Spec, string) {
			return newTokenFileSpec(r, r.WriteFile("../agent/.token", r.Service.Token())), "jobs create files in " + r.Agent.Dir
		},
		"under /tmp": func(r *fixture.Fixture) (harness.Spec, string) {
			return newTokenFileSpec(r, r.WriteFile("../token", r.Service.Token())), "jobs create files in /tmp"
		},
		"with a hard link": func(r *fixture.Fixture) (harness.Spec, string) {
			file := r.WriteSecret("token", r.Service.Token())
			fixture.Must(r.T, os.Link(file, file+".old"))
			return newTokenFileSpec(r, file), "has a hard link"
		},
		"in an image with bubblewrap": func(r *fixture.Fixture) (harness.Spec, string) {
			spec := withRootOwnedScript(r, newTokenFileSpec(r, "/mnt/token"), "bwrap", "")
			spec.Mounts = append(spec.Mounts, harness.Bind(filepath.Dir(r.WriteSecret("token", r.Service.Token())), "/mnt"))
			return spec, "jobs can use /usr/local/bin/bwrap"
		},
		"closed only by a mode that its owner can change": func(r *fixture.Fixture) (harness.Spec, string) {
			file := r.WriteFile("token", r.Service.Token())
			spec := withRootOwnedScript(r, newTokenFileSpec(r, file), "unrelated", "")
			fixture.Must(r.T, os.Chown(file, 1500, 1500))
			fixture.Must(r.T, os.Chmod(file, 0))
			return spec, "jobs create files in"
		},
	} {
		t.Run(name, func(t *testing.T) {
			forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
				spec, why := arrange(r)
				assertCheckAndStartFail(r, spec, "ONEJOB_TOKEN_FILE: a job could read it from /", "as a variable", why)
			})
		})
	}
}

func TestAFileThatIsRootsAloneNeedsNoHiding(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		file := r.WriteFile("token", r.Service.Token())
		fixture.Must(t, os.Chmod(file, 0o600))
		fixture.AssertContains(t, runJobForLog(r, withRootOwnedScript(r, newTokenFileSpec(r, file), "bwrap", ""), "! cat "+file), "Permission denied")
	})
}

func TestAPodsIdentityStaysTheJobsToUse(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	env := append(r.Azure().WorkloadIdentityEnv(r.WriteSecret("assertion", sim.EntraAssertion)), "ONEJOB_TOKEN", "ONEJOB_CA_FILE="+r.WriteFile("ca.pem", string(sim.CAPEM())))
	fixture.AssertContains(t, runJobForLog(r, r.NewSpec(env...), `cat "$AZURE_FEDERATED_TOKEN_FILE"`), sim.EntraAssertion)
}

func TestRootJobsWithATokenFileAreRejected(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		spec := asRoot(newTokenFileSpec(r, r.WriteSecret("token", r.Service.Token())))
		assertCheckAndStartFail(r, spec, "jobs are root, and could not read what they create in", "as a variable", "ONEJOB_USER")

		overlay := r.NewOverlay("mkdir run")
		const script = "mkdir /build /run/postgresql && echo ok | tee /build/file >/run/postgresql/file && cat /build/file /run/postgresql/file"
		runJobForLog(r, asRoot(overlay.NewSpec()), script)
	})
}

func TestAWritableDirectoryAboveTheSecretCausesAWarning(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		assertWarning(r, newTokenFileSpec(r, r.WriteSecret("token", r.Service.Token())), "that it creates directly in", r.SecretsDir(), "pass the secret as a variable")
	})
}

func TestAJobReadsAFileBesideTheTokenThatWasReplacedWhileIdle(t *testing.T) {
	t.Parallel()
	for name, writeVersion := range map[string]func(r *fixture.Fixture, version string){
		"by a rename": func(r *fixture.Fixture, version string) {
			r.WriteSecret("token", r.Service.Token())
			r.WriteSecret("npmrc", "registry"+version)
		},
		"by Kubernetes": func(r *fixture.Fixture, version string) {
			r.WriteSecret(version+"/npmrc", "registry"+version)
			project(r, version, r.Service.Token())
			_ = os.Symlink("..data/npmrc", r.SecretsDir()+"/npmrc") // it exists after the first version
		},
	} {
		t.Run(name, func(t *testing.T) {
			forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
				writeVersion(r, "..1")
				c := r.Run(newTokenFileSpec(r, r.SecretsDir()+"/token"))
				c.WaitForPhase("idle")
				r.WriteSecret("token.backup", r.Service.Token())
				writeVersion(r, "..2")
				c.WaitForNthPhase("idle", 2)
				writeVersion(r, "..3")
				c.WaitForNthPhase("idle", 3)
				log := nextJob(r, "cd "+r.SecretsDir()+" && cat npmrc && ! cat token token.backup ..?/token")
				fixture.AssertContains(t, log, "registry..3", "token: Permission denied")
				fixture.AssertNotContains(t, log, r.Service.Token())
				c.AssertExit(0)
				r.AssertPool()
			})
		})
	}
}

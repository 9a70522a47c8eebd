//go:build vm

// Package vm_test boots Debian's kernel under QEMU, with cgroup v2 and no network, and runs the tests of package guest in it.
package vm_test

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
)

var (
	tools = flag.String("tools", "../../.tools/vm", "where scripts/vm-tools.sh has unpacked the kernels")
	only  = flag.String("guest", "", "the tests to run in the guest, in place of the usual ones")
)

// engine is what runs containers, and what Docker needs to start.
var engine = []string{"runc", "docker", "dockerd", "containerd", "containerd-shim-runc-v2"}

func TestAmd64(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "amd64")
	m.addPrograms(engine...)
	m.run(".")
}

func TestArm64(t *testing.T) {
	t.Parallel()
	newMachine(t, "arm64").run("^TestAPlainJob|^TestAStop")
}

func TestTheRealRunner(t *testing.T) {
	runner := os.Getenv(harness.AgentDirVariable)
	if runner == "" {
		t.Skip("needs a real runner: make test-real")
	}
	m := newMachine(t, "amd64")
	m.command("cp", "-RL", runner, m.root+"/runner")
	m.addPrograms("runc", "bash")
	libraries, _ := filepath.Glob(runner + "/bin/lib*.so")
	// .NET opens these two by name.
	opened, _ := filepath.Glob("/usr/lib/*/lib[sc][sr][ly]*.so.3")
	for _, library := range append(libraries, opened...) {
		m.addLibrariesOf(library)
	}
	for _, library := range opened {
		m.add(library, library)
	}
	m.env = harness.AgentDirVariable + "=/runner"
	m.run("^TestTheRealRunner")
}

// machine is a virtual machine that has yet to boot.
type machine struct {
	t         *testing.T
	arch, env string
	// root is the directory that becomes its disk.
	root string
}

func newMachine(t *testing.T, arch string) *machine {
	m := &machine{t: t, arch: arch, root: t.TempDir()}
	if _, err := os.Stat(m.tool("kernel")); err != nil {
		fixture.SkipUnsupported(t, "the virtual machines need QEMU and a kernel: make test-vm")
	}
	for _, dir := range []string{"proc", "sys", "dev", "run", "tmp", "etc", "var", "container"} {
		fixture.Must(t, os.Mkdir(filepath.Join(m.root, dir), 0o755))
	}
	m.add(m.tool("busybox"), "bin/busybox")
	m.add("testdata/init", "init")
	m.write("etc/passwd", fmt.Sprintf("root:x:0:0::/:/bin/sh\nrunner:x:%d:%[1]d::/:/bin/sh\n", harness.UID))
	m.write("etc/group", fmt.Sprintf("root:x:0:\nrunner:x:%d:\n", harness.UID))
	m.write("etc/hosts", "127.0.0.1 localhost\n")
	m.command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", m.root+"/built/", "onejob/cmd/onejob", "onejob/test/fakeagent", "onejob/test/harness/enter")
	m.command("go", "test", "-c", "-trimpath", "-vet=off", "-tags=vm", "-o", m.root+"/built/", "./guest")
	return m
}

func (m *machine) tool(name string) string { return filepath.Join(*tools, m.arch, name) }

func (m *machine) command(name string, args ...string) {
	m.t.Helper()
	cmd := exec.Command(name, args...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOARCH="+m.arch)
	if output, err := cmd.CombinedOutput(); err != nil {
		m.t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
}

func (m *machine) write(file, text string) {
	fixture.Must(m.t, os.WriteFile(filepath.Join(m.root, file), []byte(text), 0o644))
}

func (m *machine) add(source, target string) {
	m.command("install", "-D", source, filepath.Join(m.root, target))
}

// addPrograms copies this machine's own programs.
func (m *machine) addPrograms(names ...string) {
	for _, name := range names {
		program, err := exec.LookPath(name)
		fixture.Must(m.t, err)
		m.add(program, "usr/bin/"+name)
		m.addLibrariesOf(program)
	}
}

func (m *machine) addLibrariesOf(program string) {
	listed, _ := exec.Command("ldd", program).Output() // it fails for a static program
	for _, library := range regexp.MustCompile(`\s((?:/usr)?/lib\S+)`).FindAllStringSubmatch(string(listed), -1) {
		m.add(library[1], library[1])
	}
}

// run boots the machine, shows what it prints, and fails unless its tests pass.
func (m *machine) run(tests string) {
	if *only != "" {
		tests = *only
	}
	m.write("tests", fmt.Sprintf("TEST_IN_VM=1 %s=1 %s=/built %s /built/guest.test -test.v -test.parallel 8 -test.run '%s'\n",
		harness.RequireAllVariable, harness.PrebuiltDirVariable, m.env, tests))
	disk := filepath.Join(m.t.TempDir(), "disk")
	m.command("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal,^metadata_csum", "-d", m.root, disk, "4G")

	qemu, console := []string{"qemu-system-x86_64", "-cpu", "qemu64,+rdrand"}, "ttyS0"
	if m.arch == "arm64" {
		qemu, console = []string{"qemu-system-aarch64", "-machine", "virt", "-cpu", "cortex-a72"}, "ttyAMA0"
	}
	ctx, cancel := context.WithTimeout(m.t.Context(), 25*time.Minute) // it only ever ends a failing test
	defer cancel()
	cmd := exec.CommandContext(ctx, qemu[0], append(qemu[1:],
		// The guest's clock counts its instructions, so that a busy host changes the outcome of no race.
		"-accel", "tcg", "-icount", "shift=0", "-m", "2560", "-nic", "none", "-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-drive", "if=none,id=disk,format=raw,cache=unsafe,file="+disk, "-device", "nvme,drive=disk,serial=disk", "-kernel", m.tool("kernel"),
		"-append", "console="+console+" root=/dev/nvme0n1 rootwait rw init=/init panic=-1 loglevel=1 mitigations=off cryptomgr.notests no_timer_check")...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output, err := cmd.StdoutPipe()
	fixture.Must(m.t, err)
	cmd.Stderr = cmd.Stdout
	fixture.Must(m.t, cmd.Start())

	began, ran, passed := time.Now(), false, false
	lines := bufio.NewScanner(output)
	lines.Buffer(nil, 1<<24)
	for lines.Scan() {
		line := strings.TrimRight(lines.Text(), "\r")
		fmt.Printf("%s %4.0fs | %s\n", m.arch, time.Since(began).Seconds(), line)
		ran = ran || strings.HasPrefix(line, "--- PASS")
		passed = passed || line == "the guest's tests exited with 0"
	}
	err = cmd.Wait()
	m.t.Logf("QEMU used %s of CPU", (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Round(time.Second))
	if err != nil || !ran || !passed {
		m.t.Errorf("the guest's tests did not pass; QEMU ended with %s", cmd.ProcessState)
	}
}

package docker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"onejob/supervisor/config"
	"onejob/supervisor/hint"
	"onejob/supervisor/linux/privilege"
	"onejob/supervisor/linux/proc"
)

// WrapperCommand is the subcommand with which onejob runs RunWrapper as root, through sudo if necessary.
const WrapperCommand = "keep-docker-engine"

const (
	warningPrefix = "onejob warning: "
	// containerGracePeriod is how long a job's remaining containers may delay the daemon's shutdown. Docker's default is 10 s.
	containerGracePeriod = time.Second
)

// RunWrapper runs dockerd until stdin is closed, and returns its exit code. args has the path of dockerd, the socket's
// path and group, the config.CleanMode, and then the paths of ONEJOB_CLEAN_KEEP.
func RunWrapper(args []string) int {
	status, err := runDaemon(args)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return status.ShellCode()
}

func runDaemon(args []string) (status proc.ExitStatus, err error) {
	if len(args) < 4 {
		return status, hint.Wrap(errors.New("this command is internal to onejob"), "set ONEJOB_DOCKER=start")
	}
	executable, socket, group, keepPaths := args[0], args[1], args[2], args[4:]
	cleanMode, err := strconv.Atoi(args[3])
	if err != nil {
		return status, err
	}
	configured, err := readDaemonConfig(daemonConfigPath)
	if err != nil {
		return status, err
	}
	release, err := configured.prepareDirectories(config.CleanMode(cleanMode), keepPaths)
	if err != nil {
		return status, err
	}
	defer release()
	_ = unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "") // needed only for volumes with mount propagation

	reaper, err := proc.NewReaper()
	if err != nil {
		return status, err
	}
	_ = os.Setenv("PATH", os.Getenv("PATH")+":"+systemPath) // the name and the value are valid
	// With "container" set, dockerd does not change the host's AppArmor profiles.
	env := config.Env(os.Environ()).With("container", "docker")
	if needsLegacyIptables(reaper) {
		dir := filepath.Join(configured.ExecRoot, legacyIptablesDir)
		linkLegacyIptables(dir)
		env = env.With("PATH", dir+":"+os.Getenv("PATH"))
	}
	daemon, err := reaper.Start(proc.Command{
		Args: slices.Concat([]string{executable}, configured.buildFlags(socket, group), configured.createNestedCgroup()),
		Env:  env, Stdout: os.Stderr, Stderr: os.Stderr,
	})
	if err != nil {
		return status, err
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // a read error is treated as EOF
		daemon.Signal(syscall.SIGTERM)
		time.Sleep(containerGracePeriod)
		isInContainer := NewContainerMatcher()
		proc.SignalAllExcept(syscall.SIGKILL, func(process proc.Entry) bool { return !isInContainer(process) })
	}()
	return daemon.Wait(), nil
}

// needsLegacyIptables reports whether only iptables-legacy works, as on a kernel without nftables.
func needsLegacyIptables(reaper *proc.Reaper) bool {
	canListRules := func(executable string) bool {
		_, err := new(privilege.User).RunAsRoot(context.Background(), reaper, executable, "-t", "nat", "-nL")
		return err == nil
	}
	return !canListRules("iptables") && canListRules("iptables-legacy")
}

// linkLegacyIptables creates a symlink to iptables-legacy, a multi-call binary, in dir for each of its names.
func linkLegacyIptables(dir string) {
	target, _ := new(privilege.User).FindTrustedExecutable("iptables-legacy") // needsLegacyIptables has run it
	for _, name := range []string{"iptables", "iptables-save", "iptables-restore", "ip6tables", "ip6tables-save", "ip6tables-restore"} {
		_ = os.Symlink(target, filepath.Join(dir, name)) // dockerd reports a missing one
	}
}

// printWarning writes a line that the parent process logs as a warning.
func printWarning(format string, args ...any) {
	fmt.Fprintf(os.Stderr, warningPrefix+format+"\n", args...)
}

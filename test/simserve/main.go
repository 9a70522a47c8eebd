// Command simserve serves one simulated service on loopback, so that an image can be tried with no account.
// It takes commands from stdin, and prints what the service sees.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"onejob/test/harness"
	"onejob/test/sim"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, os.Args[1:], os.Stdin, os.Stdout)
	stop()
	harness.Cleanup()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "sim:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, in io.Reader, out io.Writer) error {
	flags := flag.NewFlagSet("sim", flag.ContinueOnError)
	platform := flags.String("platform", sim.PlatformGitHub, "the service: github or azure")
	image := flags.String("image", "", "the image in the docker run line (default onejob-PLATFORM)")
	useFakeAgent := flags.Bool("standin", false, "mount a fake agent over the image's agent; always true on Azure")
	limit := flags.Duration("for", time.Hour, "when to stop by itself")
	switch err := flags.Parse(args); {
	case err != nil:
		return err
	case flags.NArg() > 0:
		return fmt.Errorf("%q is not a flag; see -help", flags.Arg(0))
	case !slices.Contains(sim.Platforms, *platform):
		return fmt.Errorf("-platform is %q; give github or azure", *platform)
	case *limit <= 0:
		return fmt.Errorf("-for is %s; give a time such as 30m", *limit)
	case *image == "":
		*image = "onejob-" + *platform
	}

	service, err := sim.New(*platform, sim.Options{CallHistorySize: -1})
	if err != nil {
		return err
	}
	defer service.Close()
	agent, err := harness.NewFakeAgent(*platform)
	if err != nil {
		return err
	}
	download, err := harness.BuildPackage(*platform)
	if err != nil {
		return err
	}
	service.PublishPackage(download)

	inDocker := "docker run --rm --network host -e " + strings.Join(service.Env(), " -e ")
	// Microsoft's agent needs more of the service than the simulator has.
	if *useFakeAgent || *platform == sim.PlatformAzure {
		inDocker += " -v " + quote(agent.Dir+":/fakeagent:ro") + " -e ONEJOB_AGENT_DIR=/fakeagent"
	}
	// In a development container, cleaning would reach the user's own files.
	var plain strings.Builder
	plain.WriteString("env -i ONEJOB_CLEAN=false")
	for _, setting := range slices.Concat(agent.Env(), service.Env(), []string{"ONEJOB_AGENT_DIR=" + agent.Dir}) {
		plain.WriteString(" " + quote(setting))
	}

	c := &console{service: service, out: out}
	c.print("Simulating %s on loopback for %s. In another terminal, run:\n\n  %s %s\n\n", *platform, *limit, inDocker, quote(*image))
	c.print("Or, with no Docker, after make build and not as root:\n\n  %s bin/onejob\n\n%s", plain.String(), help)
	ctx, cancel := context.WithTimeout(ctx, *limit)
	defer cancel()
	return c.serve(ctx, in)
}

// quote makes one word for a shell.
func quote(word string) string {
	if !strings.ContainsAny(word, " \t\n'\"\\$`&|;<>()*?[]{}#~!") {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

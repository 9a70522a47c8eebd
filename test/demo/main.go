// Command demo runs the real onejob against the simulated services, and shows the pool as it goes.
// It exits non-zero unless every pool ends empty.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"onejob/test/harness"
	"onejob/test/sim"
)

func main() {
	err := run()
	harness.Cleanup()
	if err != nil {
		fmt.Fprintln(os.Stderr, "\ndemo failed:", err)
		os.Exit(1)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	// A real runner must not be started outside a network namespace, and the demo makes none.
	if err := os.Unsetenv(harness.AgentDirVariable); err != nil {
		return err
	}
	fmt.Println("Building onejob and the fake agents...")
	if _, err := harness.BuildOnejob(); err != nil {
		return err
	}
	if _, err := harness.BuildFakeAgent(); err != nil {
		return err
	}
	namespaces := harness.CheckNamespaces()
	switch {
	case errors.Is(namespaces, harness.ErrNoNamespaces):
		fmt.Printf("onejob runs as an ordinary process, not as PID 1: %v.\n", namespaces)
	case namespaces != nil:
		return namespaces
	default:
		fmt.Println("onejob runs as PID 1 of its own namespaces, as in a container.")
	}
	fmt.Println("The services and the agents are simulated; nothing leaves this machine.")

	start := time.Now()
	titles := map[string]string{sim.PlatformGitHub: "GitHub Actions", sim.PlatformAzure: "Azure Pipelines"}
	for _, platform := range sim.Platforms {
		for _, scene := range scenes {
			fmt.Printf("\n== %s: %s\n", titles[platform], scene.title)
			if err := perform(ctx, platform, namespaces != nil, scene.play); err != nil {
				return fmt.Errorf("%s, %s: %w", titles[platform], scene.title, err)
			}
		}
	}
	fmt.Printf("\nEvery pool ended empty, in %.1f s.\n", time.Since(start).Seconds())
	return nil
}

package main

import (
	"strings"
	"testing"
)

func TestTheCommandIsFoundAmongFlags(t *testing.T) {
	for line, want := range map[string]int{
		"check --url X": 0, "--url X check": 2, "--url=X check": 1, "--allow-http check": 1, "--pool check": 2, "--pool check sweep": 2,
		"--help check": 1, "-h check": 1, "--once": 1, "--version": 0, "": 0,
	} {
		if got := findCommandIndex(strings.Fields(line)); got != want {
			t.Errorf("%q: got %d, want %d", line, got, want)
		}
	}
}

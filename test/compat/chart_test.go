package compat_test

import (
	"cmp"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"onejob/test/harness/fixture"
)

func TestChartValuesAndAlerts(t *testing.T) {
	chartDir := filepath.Join(cmp.Or(*record, "../.."), "charts/onejob")
	seen := observations{}
	// values.yaml has one key on each line, indented by two spaces for each level.
	var keyPath []string
	for _, match := range regexp.MustCompile(`(?m)^( *)(\w+): ?(.*)$`).FindAllStringSubmatch(fixture.ReadFile(t, chartDir+"/values.yaml"), -1) {
		depth, key, defaultValue := len(match[1])/2, match[2], match[3]
		keyPath = append(keyPath[:depth], key)
		seen["value "+strings.Join(keyPath, ".")] = defaultValue
	}
	for _, match := range regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(fixture.ReadFile(t, chartDir+"/templates/monitoring.yaml"), -1) {
		seen["alert "+match[1]] = "exists"
	}
	assertMatchesRecording(t, "chart", seen)
}

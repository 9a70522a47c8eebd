// Package metrics writes the metrics of a run or a sweeper in Prometheus' text format. Unknown values are omitted.
package metrics

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"onejob/supervisor/provider"
)

// BuildInfo holds the labels of onejob_build_info. An empty field is omitted.
type BuildInfo struct{ Version, AgentVersion, Platform string }

// exposition is the response to one scrape. It maps each metric's name to its HELP line, its TYPE line and its samples.
type exposition map[string][]string

// newExposition returns an exposition with the metrics that a run and a sweeper share.
func newExposition(build BuildInfo, usage provider.APIUsage) exposition {
	e := exposition{}
	e.addGauge("onejob_build_info", "The versions and the platform; always 1.", 1,
		"version", build.Version, "agent_version", build.AgentVersion, "platform", build.Platform)
	e.addCounter("onejob_api_calls_total", "Requests to the service's API, retries included.", usage.CallCount)
	if usage.QuotaLimit > 0 {
		e.addGauge("onejob_api_quota_limit", "The credential's quota, according to the service's latest response.", usage.QuotaLimit)
		e.addGauge("onejob_api_quota_remaining", "The credential's remaining quota, according to the service's latest response.", usage.QuotaRemaining)
	}
	return e
}

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// addGauge adds a sample. labels alternates names and values.
func (e exposition) addGauge(name, help string, value float64, labels ...string) {
	e.addSample("gauge", name, help, value, labels)
}

func (e exposition) addCounter(name, help string, value int) {
	e.addSample("counter", name, help, float64(value), nil)
}

func (e exposition) addTimestamp(name, help string, timestamp time.Time) {
	if !timestamp.IsZero() {
		e.addGauge(name, help, float64(timestamp.Unix()))
	}
}

func (e exposition) addSample(metricType, name, help string, value float64, labels []string) {
	var pairs []string
	for label := range slices.Chunk(labels, 2) {
		if text := strings.ToValidUTF8(label[1], ""); text != "" {
			pairs = append(pairs, label[0]+`="`+labelEscaper.Replace(text)+`"`)
		}
	}
	if e[name] == nil {
		e[name] = []string{"# HELP " + name + " " + help, "# TYPE " + name + " " + metricType}
	}
	series := strings.TrimSuffix(name+"{"+strings.Join(pairs, ",")+"}", "{}")
	e[name] = append(e[name], series+" "+strconv.FormatFloat(value, 'f', -1, 64))
}

func (e exposition) writeResponse(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	for _, name := range slices.Sorted(maps.Keys(e)) {
		slices.Sort(e[name])                                // "#" sorts first, so HELP and TYPE precede the samples
		_, _ = fmt.Fprintln(w, strings.Join(e[name], "\n")) // the client may have disconnected
	}
}

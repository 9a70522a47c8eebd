package sim

import "time"

// Deprecation has the dates from which a version of the runner may not register, and gets no job. A zero one is not set.
type Deprecation struct{ Registration, Runtime time.Time }

// DeprecateVersion announces a version's dates, and enforces nothing. Until its first use the route does not exist, as on
// Enterprise Server. What GitHub says of a version that it does not know is not documented; here it is 404 too.
func (g *GitHub) DeprecateVersion(version string, dates Deprecation) {
	defer g.write()()
	if g.deprecations == nil {
		g.deprecations = map[string]Deprecation{}
	}
	g.deprecations[version] = dates
}

func (g *GitHub) getDeprecation(req *request) reply {
	version := req.PathValue("version")
	dates, known := g.deprecations[version]
	if !known {
		return githubNotFound()
	}
	nullable := func(date time.Time) any {
		if date.IsZero() {
			return nil
		}
		return date.UTC().Format(time.RFC3339)
	}
	return ok(object{
		"runner_version": version, "registration_deprecates_at": nullable(dates.Registration), "runtime_deprecates_at": nullable(dates.Runtime),
	})
}

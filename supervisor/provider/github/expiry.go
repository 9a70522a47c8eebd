package github

import (
	"context"
	"net/http"
	"net/url"
	"path"
	"time"

	"onejob/supervisor/provider/httpclient"
)

// GetVersionExpiry returns the earlier of GitHub's two deprecation dates for version, because every run both
// registers and takes a job. go-github has no method for this endpoint.
func (s *apiService) GetVersionExpiry(ctx context.Context, version string) (time.Time, error) {
	var dates struct {
		Registration time.Time `json:"registration_deprecates_at"`
		Runtime      time.Time `json:"runtime_deprecates_at"`
	}
	endpoint := path.Join(s.target.scope, s.target.owner, s.target.repo, "actions/runners/deprecations") + "/" + url.PathEscape(version)
	if err := sendRequest(ctx, s.client, http.MethodGet, endpoint, nil, &dates); err != nil {
		return time.Time{}, httpclient.WrapOp("get the runner version's expiry date", err)
	}
	registrationExpiresFirst := !dates.Registration.IsZero() && dates.Registration.Before(dates.Runtime)
	if dates.Runtime.IsZero() || registrationExpiresFirst {
		return dates.Registration, nil
	}
	return dates.Runtime, nil
}

package github

import (
	"context"
	"fmt"
	"math"
	"net/url"
	"time"

	"github.com/google/go-github/v94/github"

	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/httpclient"
)

// CheckQueue verifies that KEDA can poll repositories with this credential at pollInterval, within the rate limit.
// If repositories is empty, KEDA polls all of owner's, and CheckQueue reads the first as a sample.
func (s *apiService) CheckQueue(ctx context.Context, owner string, repositories []string, pollInterval time.Duration) (string, error) {
	const kedaPageSize = 30
	singleItem := github.ListOptions{PerPage: 1}
	repositoryCount := len(repositories)
	var listRequestCount int
	if repositoryCount == 0 {
		firstPage, response, err := s.client.Repositories.ListByOrg(ctx, url.PathEscape(owner), &github.RepositoryListByOrgOptions{ListOptions: singleItem})
		if provider.IsKind(err, provider.NotFound) { // owner can be a user
			firstPage, response, err = s.client.Repositories.ListByUser(ctx, url.PathEscape(owner), &github.RepositoryListByUserOptions{ListOptions: singleItem})
		}
		if err != nil {
			return "", wrapQueueError("list the repositories of "+owner, err)
		}
		for _, repository := range firstPage {
			repositories = append(repositories, repository.GetName())
		}
		repositoryCount = max(response.LastPage, len(repositories))
		listRequestCount = repositoryCount/kedaPageSize + 1
	}
	requestsPerPoll := 2*repositoryCount + listRequestCount

	for _, name := range repositories {
		_, _, err := s.client.Actions.ListRepositoryWorkflowRuns(ctx, url.PathEscape(owner), url.PathEscape(name), &github.ListWorkflowRunsOptions{ListOptions: singleItem})
		if err != nil {
			return "", wrapQueueError("read the queue of "+owner+"/"+name, err)
		}
		// The quota is known only after a request. 10 % of it is reserved for the agents and for runs in progress.
		hourlyQuota := s.Usage().QuotaLimit
		minSeconds := math.Ceil(float64(requestsPerPoll) * 3600 / (hourlyQuota * 0.9))
		if hourlyQuota > 0 && pollInterval.Seconds() < minSeconds {
			err := provider.Errorf(provider.InvalidConfig, "a poll of %d repositories costs %d calls, so the quota of %.0f an hour allows one only every %.0fs",
				repositoryCount, requestsPerPoll, hourlyQuota, minSeconds)
			return "", hint.Wrap(err, "set that polling interval, watch fewer repositories, or use actions-runner-controller, which does not poll")
		}
	}
	return fmt.Sprintf("may watch %d repositories of %s", repositoryCount, owner), nil
}

func wrapQueueError(operation string, err error) error {
	err = httpclient.WrapOp(operation, err)
	if provider.IsKind(err, provider.NotFound) || provider.IsKind(err, provider.Unauthorized) {
		return newUnauthorizedError(err, `check the spelling, and that the credential is valid and has "Actions: read" there`)
	}
	return err
}

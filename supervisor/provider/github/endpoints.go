package github

import (
	"context"

	"github.com/google/go-github/v94/github"
)

// endpoints holds go-github's methods for one scope. Their owner parameter is the target's owner.
// A method returns a nil result without an error if the body is "null", so read results through their getters.
type endpoints struct {
	createJITConfig         func(ctx context.Context, owner string, request github.CreateJITConfigRequest) (*github.JITRunnerConfig, *github.Response, error)
	createRegistrationToken func(ctx context.Context, owner string) (*github.RegistrationToken, *github.Response, error)
	getRunner               func(ctx context.Context, owner string, id int64) (*github.Runner, *github.Response, error)
	listRunners             func(ctx context.Context, owner string, options *github.ListRunnersOptions) (*github.Runners, *github.Response, error)
	removeRunner            func(ctx context.Context, owner string, id int64) (*github.Response, error)
	listDownloads           func(ctx context.Context, owner string) ([]*github.RunnerApplicationDownload, *github.Response, error)
}

func newEndpoints(client *github.Client, target registrationTarget) endpoints {
	switch target.scope {
	case scopeEnterprise:
		return endpoints{
			createJITConfig:         client.Enterprise.CreateJITConfig,
			createRegistrationToken: client.Enterprise.CreateRegistrationToken,
			getRunner:               client.Enterprise.GetRunner,
			listRunners:             client.Enterprise.ListRunners,
			removeRunner:            client.Enterprise.RemoveRunner,
			listDownloads:           client.Enterprise.ListRunnerApplicationDownloads,
		}
	case scopeOrganization:
		return endpoints{
			createJITConfig:         client.Actions.CreateOrgJITConfig,
			createRegistrationToken: client.Actions.CreateOrganizationRegistrationToken,
			getRunner:               client.Actions.GetOrganizationRunner,
			listRunners:             client.Actions.ListOrganizationRunners,
			removeRunner:            client.Actions.RemoveOrganizationRunner,
			listDownloads:           client.Actions.ListOrganizationRunnerApplicationDownloads,
		}
	}
	return endpoints{
		createJITConfig: func(ctx context.Context, owner string, request github.CreateJITConfigRequest) (*github.JITRunnerConfig, *github.Response, error) {
			return client.Actions.CreateRepoJITConfig(ctx, owner, target.repo, request)
		},
		createRegistrationToken: func(ctx context.Context, owner string) (*github.RegistrationToken, *github.Response, error) {
			return client.Actions.CreateRegistrationToken(ctx, owner, target.repo)
		},
		getRunner: func(ctx context.Context, owner string, id int64) (*github.Runner, *github.Response, error) {
			return client.Actions.GetRunner(ctx, owner, target.repo, id)
		},
		listRunners: func(ctx context.Context, owner string, options *github.ListRunnersOptions) (*github.Runners, *github.Response, error) {
			return client.Actions.ListRunners(ctx, owner, target.repo, options)
		},
		removeRunner: func(ctx context.Context, owner string, id int64) (*github.Response, error) {
			return client.Actions.RemoveRunner(ctx, owner, target.repo, id)
		},
		listDownloads: func(ctx context.Context, owner string) ([]*github.RunnerApplicationDownload, *github.Response, error) {
			return client.Actions.ListRunnerApplicationDownloads(ctx, owner, target.repo)
		},
	}
}

package github

import (
	"cmp"
	"context"
	"strings"

	"github.com/google/go-github/v94/github"

	"onejob/supervisor/config"
	"onejob/supervisor/provider"
)

// ResolvePool looks up the runner group's ID. It does so even for the default group, because GitHub does not
// document that group's ID, and another group may accept other repositories' jobs.
func (s *apiService) ResolvePool(ctx context.Context) error {
	if err := s.RefreshToken(ctx); err != nil || s.getGroupID() != 0 {
		return err
	}
	var names []string
	for page := 1; ; page++ {
		list, response, err := s.listGroups(ctx, github.ListOptions{Page: page, PerPage: maxPageSize})
		if err := s.checkResponse("list the runner groups", list.GetRunnerGroups() != nil, err); err != nil {
			return err
		}
		for _, group := range list.RunnerGroups {
			if s.isRequestedGroup(group) && group.GetID() != 0 {
				s.resolvedGroupID.Store(group.GetID())
				return nil
			}
			names = append(names, group.GetName())
		}
		if isLastPage(response, len(list.RunnerGroups), len(names), list.TotalCount) {
			return provider.Errorf(provider.InvalidConfig, "%s: %s has no runner group %q; it has: %.1000s",
				s.commonSettings.Source("POOL"), s.target, s.commonSettings.Pool, strings.Join(names, ", "))
		}
	}
}

// listGroups returns one page of runner groups. go-github has a separate type for an enterprise's, which it converts.
func (s *apiService) listGroups(ctx context.Context, page github.ListOptions) (*github.RunnerGroups, *github.Response, error) {
	if s.target.scope == scopeOrganization {
		return s.client.Actions.ListOrganizationRunnerGroups(ctx, s.target.owner, &github.ListOrgRunnerGroupOptions{ListOptions: page})
	}
	list, response, err := s.client.Enterprise.ListRunnerGroups(ctx, s.target.owner, &github.ListEnterpriseRunnerGroupOptions{ListOptions: page})
	if list.GetRunnerGroups() == nil {
		return nil, response, err
	}
	groups := make([]*github.RunnerGroup, len(list.RunnerGroups))
	for i, group := range list.RunnerGroups {
		groups[i] = &github.RunnerGroup{ID: new(group.GetID()), Name: new(group.GetName()), Default: new(group.GetDefault()), Inherited: new(group.GetInherited())}
	}
	return &github.RunnerGroups{TotalCount: list.GetTotalCount(), RunnerGroups: groups}, response, err
}

func (p *Platform) isRequestedGroup(group *github.RunnerGroup) bool {
	if p.usesDefaultGroup() {
		return group.GetDefault() && !group.GetInherited() // the default group can be renamed, and an inherited one can have its name
	}
	return config.EqualNames(group.GetName(), p.commonSettings.Pool)
}

func (p *Platform) usesDefaultGroup() bool {
	return strings.EqualFold(p.commonSettings.Pool, "Default")
}

// getGroupID returns 0 if the ID has not been resolved yet.
func (s *apiService) getGroupID() int64 {
	if s.target.scope == scopeRepository {
		return 1 // the API requires an ID, although a repository has no groups
	}
	return cmp.Or(s.groupID, s.resolvedGroupID.Load())
}

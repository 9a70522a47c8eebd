package azure

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/microsoft/azure-devops-go-api/azuredevops/v7/taskagent"

	"onejob/supervisor/config"
	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/httpclient"
)

type agentPool struct {
	collection collectionURL
	id         int
	name       string
}

func (s *service) resolvedPool() agentPool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pool
}

// ResolvePool uses the REST API, which distinguishes an invalid token, a missing pool and an outage.
// "configure" exits with 1 for all three.
func (s *service) ResolvePool(ctx context.Context) error {
	if s.resolvedPool().id != 0 {
		return nil
	}
	collection := s.collection
	byName := taskagent.GetAgentPoolsArgs{PoolName: &s.settings.Pool}
	pools, err := s.listPools(ctx, collection, byName)
	for firstErr := err; errors.Is(err, httpclient.ErrNotAPI); {
		parent, hasParent := collection.parent()
		if !hasParent {
			// The kind is preserved, because a 404 with no body can be a gateway's transient error.
			return hint.Wrap(provider.Errorf(provider.AsError(firstErr).Kind, "%s: %s is not an organisation or collection (%s)",
				s.settings.Source("URL"), s.collection, firstErr), "check its spelling")
		}
		collection = parent
		pools, err = s.listPools(ctx, collection, byName)
	}
	if err == nil && len(pools) == 0 {
		pools, err = s.listPools(ctx, collection, taskagent.GetAgentPoolsArgs{}) // for config.EqualNames, or to list the names in the error
	}
	if err != nil {
		return s.wrapError("look up the pool", err)
	}

	var names []string
	for _, candidate := range pools {
		if candidate.Id == nil || candidate.Name == nil || valueOrZero(candidate.IsHosted) {
			continue
		}
		names = append(names, *candidate.Name)
		if config.EqualNames(*candidate.Name, s.settings.Pool) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.pool = agentPool{collection, *candidate.Id, *candidate.Name}
			return nil
		}
	}
	return provider.Errorf(provider.InvalidConfig, "%s: %s has no self-hosted pool %q that the credential from %s may see; it has: %.1000s",
		s.settings.Source("POOL"), collection, s.settings.Pool, s.tokens.DescribeSource(), strings.Join(names, ", "))
}

func (s *service) listPools(ctx context.Context, collection collectionURL, filter taskagent.GetAgentPoolsArgs) ([]taskagent.TaskAgentPool, error) {
	pools, err := s.newClient(collection).GetAgentPools(ctx, filter)
	if err == nil && *pools == nil {
		return nil, s.newInvalidResponseError("list the pools")
	}
	return valueOrZero(pools), httpclient.UnwrapCause(err)
}

// isPoolEmpty implements provider.Capabilities.IsPoolEmpty.
func (s *service) isPoolEmpty(ctx context.Context) bool {
	pool := s.resolvedPool()
	pools, _ := s.listPools(ctx, pool.collection, taskagent.GetAgentPoolsArgs{PoolName: &pool.name})
	return len(pools) == 1 && pools[0].Size != nil && *pools[0].Size == 0
}

// VerifyCredential checks the pool role. Only a write request could check the token's scope.
func (s *service) VerifyCredential(ctx context.Context) (string, error) {
	pool := s.resolvedPool()
	pools, err := s.listPools(ctx, pool.collection, taskagent.GetAgentPoolsArgs{
		PoolName: &pool.name, ActionFilter: &taskagent.TaskAgentPoolActionFilterValues.Manage,
	})
	switch {
	case err != nil:
		return "", s.wrapError("look up the pool", err)
	case len(pools) == 0:
		return "", hint.Wrap(provider.Errorf(provider.Unauthorized, "the credential from %s may see the pool %q but not manage it", s.tokens.DescribeSource(), pool.name),
			"give it %s", requiredPermissions)
	}
	return fmt.Sprintf("may manage the pool %q (id %d) of %s", pool.name, pool.id, pool.collection), nil
}

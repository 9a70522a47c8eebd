package azure

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/microsoft/azure-devops-go-api/azuredevops/v7"
	"github.com/microsoft/azure-devops-go-api/azuredevops/v7/taskagent"

	"onejob/supervisor/provider"
	"onejob/supervisor/provider/driver"
	"onejob/supervisor/provider/httpclient"
)

func (s *service) GetAgent(ctx context.Context, id int64) (provider.AgentInfo, error) {
	pool := s.resolvedPool()
	agent, err := s.newClient(pool.collection).GetAgent(ctx, taskagent.GetAgentArgs{
		PoolId: &pool.id, AgentId: new(int(id)),
		IncludeCapabilities: new(true), IncludeAssignedRequest: new(true), IncludeLastCompletedRequest: new(true),
	})
	if err != nil {
		return provider.AgentInfo{}, httpclient.WrapOp("read the agent", err)
	}
	if int64(valueOrZero(agent.Id)) != id {
		return provider.AgentInfo{}, s.newInvalidResponseError("read the agent")
	}
	return s.newAgentInfo(agent), nil
}

func (s *service) FindAgent(ctx context.Context, name string) (provider.AgentInfo, error) {
	agent, err := s.getAgentByName(ctx, name)
	if err != nil {
		return provider.AgentInfo{}, err
	}
	return s.newAgentInfo(agent), nil
}

func (s *service) getAgentByName(ctx context.Context, name string) (*taskagent.TaskAgent, error) {
	pool := s.resolvedPool()
	agents, err := s.newClient(pool.collection).GetAgents(ctx, taskagent.GetAgentsArgs{
		PoolId: &pool.id, AgentName: &name, IncludeCapabilities: new(true), IncludeAssignedRequest: new(true),
	})
	if err != nil || *agents == nil {
		return nil, s.wrapListError(err)
	}
	for _, agent := range *agents {
		if strings.EqualFold(valueOrZero(agent.Name), name) {
			return &agent, nil
		}
	}
	return nil, provider.Errorf(provider.NotFound, "there is no agent named %q", name)
}

// wrapListError never returns NotFound, because a failed list does not show that an agent is absent.
func (s *service) wrapListError(err error) error {
	if err == nil || provider.IsKind(err, provider.NotFound) {
		return s.newInvalidResponseError("list the agents")
	}
	return s.wrapError("list the agents", err)
}

func (s *service) ListAgents() provider.NextPageFunc { return s.listAllAgents }

// listAllAgents streams the list. GetAgents would hold all of it in memory: the API has no paging,
// and each agent includes its entire environment as capabilities.
func (s *service) listAllAgents(ctx context.Context, visit func(provider.AgentInfo)) (hasMore bool, err error) {
	pool := s.resolvedPool()
	response, err := s.newClient(pool.collection).Client.Send(httpclient.WithStreaming(ctx), http.MethodGet, parseLocationID(agentsLocationID), apiVersion,
		map[string]string{"poolId": strconv.Itoa(pool.id)}, url.Values{"includeCapabilities": {"true"}, "includeAssignedRequest": {"true"}},
		nil, "", azuredevops.MediaTypeApplicationJson, nil)
	if err != nil {
		return false, s.wrapListError(err)
	}
	defer func() { _ = response.Body.Close() }()
	if err := decodeAgents(response.Body, func(agent *taskagent.TaskAgent) { visit(s.newAgentInfo(agent)) }); err != nil {
		return false, provider.Errorf(provider.Unreachable, "cannot list the agents: %w", err)
	}
	return false, nil
}

// decodeAgents calls visit for each element of the "value" array in body, and retains none.
func decodeAgents(body io.Reader, visit func(*taskagent.TaskAgent)) error {
	limited := &io.LimitedReader{R: body, N: httpclient.MaxResponseSize}
	type discardedAgent struct{}
	decodeAgent := json.UnmarshalFromFunc(func(decoder *jsontext.Decoder, _ *discardedAgent) error {
		limited.N = httpclient.MaxResponseSize // the limit applies to each agent
		var agent taskagent.TaskAgent
		err := json.UnmarshalDecode(decoder, &agent)
		if err == nil {
			visit(&agent)
		}
		return err
	})
	var list struct{ Value []discardedAgent }
	// These options accept what the SDK's decoder accepts.
	err := json.UnmarshalRead(limited, &list, json.WithUnmarshalers(decodeAgent),
		json.MatchCaseInsensitiveNames(true), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if err == nil && list.Value == nil {
		return errors.New(`the response has no "value" array`)
	}
	return err
}

func (s *service) newAgentInfo(agent *taskagent.TaskAgent) provider.AgentInfo {
	capabilities := valueOrZero(agent.SystemCapabilities)
	_, isManaged := capabilities[driver.ManagedMarker]
	_, hasPlaceholderMarker := capabilities[driver.PlaceholderMarker]
	_, hasUserMarker := valueOrZero(agent.UserCapabilities)[driver.PlaceholderMarker]
	// Other entrypoints' placeholders have the variable that created them as a capability.
	isLegacyPlaceholder := !isManaged && (capabilities["AZP_PLACEHOLDER"] != "" || capabilities["AZP_TEMPLATE_JOB"] == "1")

	info := provider.AgentInfo{
		ID:              int64(valueOrZero(agent.Id)),
		Name:            valueOrZero(agent.Name),
		Online:          valueOrZero(agent.Status) != taskagent.TaskAgentStatusValues.Offline,
		Busy:            agent.AssignedRequest != nil,
		Disabled:        agent.Enabled != nil && !*agent.Enabled,
		ManagedByOnejob: isManaged,
		IsPlaceholder:   hasPlaceholderMarker || hasUserMarker || isLegacyPlaceholder,
	}
	jobFinished, isOrphaned := classifyJobRequests(agent.AssignedRequest, agent.LastCompletedRequest)
	info.JobFinished = jobFinished
	if isOrphaned {
		info.OrphanedJob = newJobFromRequest(agent.AssignedRequest)
	}
	latest := valueOrZero(cmp.Or(agent.AssignedRequest, agent.LastCompletedRequest))
	info.JobCancelled = valueOrZero(latest.Result) == taskagent.TaskResultValues.Canceled
	wasLastCancelled := valueOrZero(valueOrZero(agent.LastCompletedRequest).Result) == taskagent.TaskResultValues.Canceled
	info.IsReassigned = wasLastCancelled && info.Busy && !info.JobCancelled && !isReceived(agent.AssignedRequest)
	// An agent that was never online has no StatusChangedOn.
	changedAt := valueOrZero(agent.CreatedOn).Time
	if statusChangedAt := valueOrZero(agent.StatusChangedOn).Time; statusChangedAt.After(changedAt) {
		changedAt = statusChangedAt
	}
	if changedAt.Year() > 1 {
		info.StatusChangedAt = changedAt.Add(-s.rateLimits.ClockSkew())
	}
	return info
}

func isReceived(request *taskagent.TaskAgentJobRequest) bool {
	return request != nil && valueOrZero(request.ReceiveTime).Time.Year() > 1
}

// classifyJobRequests reports whether the agent's job has finished, and whether assigned is a second job that it will never
// run. Only a request that the agent received is its job: another may have been assigned and cancelled before it.
func classifyJobRequests(assigned, last *taskagent.TaskAgentJobRequest) (jobFinished, isOrphaned bool) {
	isFinished := func(request *taskagent.TaskAgentJobRequest) bool {
		return isReceived(request) && valueOrZero(request.FinishTime).Time.Year() > 1
	}
	if assigned == nil {
		return isFinished(last), false
	}
	isOrphaned = isFinished(last) && !isReceived(assigned) && valueOrZero(last.RequestId) != valueOrZero(assigned.RequestId)
	return isOrphaned || isFinished(assigned), isOrphaned
}

func (s *service) DisableAgent(ctx context.Context, id int64) error {
	return s.setAgentEnabled(ctx, id, false, "disable the agent")
}

func (s *service) setAgentEnabled(ctx context.Context, id int64, enabled bool, operation string) error {
	pool := s.resolvedPool()
	updated, err := s.newClient(pool.collection).UpdateAgent(ctx, taskagent.UpdateAgentArgs{
		PoolId: &pool.id, AgentId: new(int(id)), Agent: &taskagent.TaskAgent{Id: new(int(id)), Enabled: &enabled},
	})
	if err == nil && int64(valueOrZero(updated.Id)) != id {
		return s.newInvalidResponseError(operation)
	}
	return httpclient.WrapOp(operation, err)
}

func (s *service) Remove(ctx context.Context, id int64) error {
	pool := s.resolvedPool()
	err := s.newClient(pool.collection).DeleteAgent(ctx, taskagent.DeleteAgentArgs{PoolId: &pool.id, AgentId: new(int(id))})
	if !errors.Is(err, errUnconfirmedDelete) {
		return httpclient.WrapOp("remove the agent", err)
	}
	// The API's specification lists an empty 200 as success, but a gateway can send one too.
	_, err = s.GetAgent(ctx, id)
	switch {
	case err == nil:
		return s.newInvalidResponseError("remove the agent")
	case provider.IsKind(err, provider.NotFound):
		return nil
	default:
		return err
	}
}

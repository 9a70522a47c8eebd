package sim

import (
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"
)

func (a *Azure) restRoutes(r router, apis string) {
	pools := apis + "/distributedtask/pools"
	agents := pools + "/{pool}/agents"
	r.route("OPTIONS "+apis, OpDiscover, a.admin(a.locations))
	r.route("GET "+apis+"/resourceareas", OpDiscover, a.admin(a.resourceAreas))
	r.route("GET "+apis+"/connectiondata", OpDiscover, a.admin(a.getConnectionData))
	r.route("GET "+pools, OpPools, a.admin(a.listPools))
	r.route("GET "+pools+"/{pool}", OpPools, a.inPool(func(_ *request, p *pool) reply { return ok(poolJSON(p)) }))
	r.route("GET "+pools+"/{pool}/jobrequests", OpJobRequests, a.inPool(a.listJobRequests))
	r.route("GET "+agents, OpList, a.inPool(a.listAgents))
	r.route("POST "+agents, OpRegister, a.inPool(a.addAgent))
	r.route("GET "+agents+"/{agent}", OpGet, a.onAgent(func(req *request, r *record) reply { return ok(a.agentJSON(r, includesOf(req))) }))
	r.route("PUT "+agents+"/{agent}", OpRegister, a.onAgent(a.replaceAgent))
	r.route("PATCH "+agents+"/{agent}", OpDisable, a.onAgent(a.updateAgent))
	r.route("DELETE "+agents+"/{agent}", OpDelete, a.onAgent(a.deleteAgent))
	r.route("GET "+apis+"/distributedtask/packages/agent", OpPackages, a.admin(a.listPackages))
	r.route("GET "+apis+"/distributedtask/packages/agent/{platform}", OpPackages, a.admin(a.listPackages))
	r.route("GET /mirror/{file}", OpDownload, a.download)
	r.route("/_signin", OpUnknown, signInPage)
}

func (a *Azure) inPool(h func(*request, *pool) reply) handler {
	return a.admin(func(req *request) reply {
		p := a.poolByID(req.number("pool"))
		if p == nil {
			return azureError(http.StatusNotFound, "TaskAgentPoolNotFoundException", "No agent pool found with identifier "+req.PathValue("pool")+".")
		}
		return h(req, p)
	})
}

func (a *Azure) onAgent(h func(*request, *record) reply) handler {
	return a.inPool(func(req *request, p *pool) reply {
		if r := a.find(req.number("agent")); r != nil && r.pool == p {
			return h(req, r)
		}
		if req.Method == http.MethodDelete && a.switches.DeleteMissingSucceeds {
			return reply{status: a.switches.DeleteStatus}
		}
		return agentNotFound(p, req.number("agent"))
	})
}

func agentNotFound(p *pool, id int64) reply {
	return azureError(http.StatusNotFound, "TaskAgentNotFoundException", fmt.Sprintf("No agent found for pool %d with identifier %d.", p.id, id))
}

func badAgent() reply {
	return azureError(http.StatusBadRequest, "ArgumentException", "The agent is malformed, or lacks its name or id.")
}

func (a *Azure) listPools(req *request) reply {
	name := req.query("poolName")
	var pools []object
	if strings.EqualFold(req.query("actionFilter"), "manage") && a.adminCredential(req).readOnly {
		return collection(nil)
	}
	for _, p := range a.pools {
		if name == "" || strings.EqualFold(name, p.name) {
			pools = append(pools, poolJSON(p))
		}
	}
	return collection(pools)
}

func poolJSON(p *pool) object {
	return object{"id": p.id, "name": p.name, "isHosted": false, "poolType": "automation", "size": p.size, "autoUpdate": true, "options": "none"}
}

func (a *Azure) listAgents(req *request, p *pool) reply {
	var agents []object
	include := includesOf(req)
	for _, r := range a.matching(p, req.query("agentName")) {
		if r.pool == p && r.satisfiesDemand(req.query("demands")) && (a.switches.ListLimit == 0 || len(agents) < a.switches.ListLimit) {
			agents = append(agents, a.agentJSON(r, include))
		}
	}
	return collection(agents)
}

// satisfiesDemand evaluates "NAME" or "NAME -equals VALUE". Every agent satisfies "".
func (r *record) satisfiesDemand(demand string) bool {
	name, expected, hasValue := strings.Cut(demand, " -equals ")
	value, exists := r.Capabilities[name]
	return demand == "" || exists && (!hasValue || strings.EqualFold(value, expected))
}

type agentInput struct {
	ID                 int64
	Name               string
	Enabled            *bool
	SystemCapabilities map[string]string
	Version            string
	Authorization      agentAuthorization
}

func (a *Azure) getConnectionData(*request) reply {
	deploymentType := "hosted"
	if a.options.Collection {
		deploymentType = "onPremises"
	}
	return ok(object{"instanceId": newUUID(), "deploymentType": deploymentType})
}

// decodeRegistration returns the error response for a request to add or replace an agent, or nil if it is accepted.
func (a *Azure) decodeRegistration(req *request, in *agentInput) *reply {
	switch isFromSupervisor := req.call.By == BySupervisor; {
	case !req.decode(in), in.Name == "", in.Version == "", in.Authorization.parseKey() == nil:
		return new(badAgent())
	case isFromSupervisor && a.switches.APIRegistration == APIBadRequest:
		return new(badAgent())
	case isFromSupervisor && a.switches.APIRegistration == APIForbidden:
		return new(azureError(http.StatusForbidden, "AccessDeniedException", "Access denied."))
	}
	return nil
}

// storeRegistration copies in to r, and returns the response.
func (a *Azure) storeRegistration(req *request, in agentInput, r *record) reply {
	r.Capabilities = in.SystemCapabilities
	r.publicKey = in.Authorization.parseKey()
	r.isRegisteredBySupervisor = req.call.By == BySupervisor
	agent := a.agentJSON(r, includes{capabilities: true})
	if r.isRegisteredBySupervisor && a.switches.APIRegistration == APINoAuthorization {
		delete(agent, "authorization")
	}
	if a.switches.PublicURL != "" {
		agent["properties"] = object{"ServerUrl": object{"$type": "System.String", "$value": a.switches.PublicURL + "/"}}
	}
	return ok(agent)
}

func (a *Azure) addAgent(req *request, p *pool) reply {
	var in agentInput
	if rejection := a.decodeRegistration(req, &in); rejection != nil {
		return *rejection
	}
	if a.named(p, in.Name) != nil {
		return azureError(http.StatusConflict, "TaskAgentExistsException", fmt.Sprintf("Agent pool %s already contains an agent with name %s.", p.name, in.Name))
	}
	return a.storeRegistration(req, in, a.register(p, in.Name))
}

func (a *Azure) replaceAgent(req *request, r *record) reply {
	var in agentInput
	if rejection := a.decodeRegistration(req, &in); rejection != nil {
		return *rejection
	}
	a.rekey(r)
	r.Enabled = r.Enabled || a.switches.ReplaceEnables
	return a.storeRegistration(req, in, r)
}

func (a *Azure) updateAgent(req *request, r *record) reply {
	var in agentInput
	if !req.decode(&in) || in.ID != r.ID {
		return badAgent()
	}
	if in.Enabled != nil {
		r.Enabled = *in.Enabled
	}
	if !r.Enabled && a.switches.DisableRequeues && r.job != nil && !r.job.Acquired {
		a.requeue(r.job)
	}
	a.offerWork(r)
	return ok(a.agentJSON(r, includes{}))
}

func (a *Azure) deleteAgent(req *request, r *record) reply {
	if r.busy() {
		return azureError(http.StatusBadRequest, "TaskAgentJobStillRunningException", fmt.Sprintf("Agent %q is running a job for pool %q", r.Name, r.Pool))
	}
	a.remove(r, req.call.By)
	return reply{status: a.switches.DeleteStatus}
}

func (a *Azure) listJobRequests(req *request, p *pool) reply {
	var requests []object
	agent := req.query("agentId")
	for _, j := range a.jobs {
		if (j.record == nil || j.record.pool == p) && (agent == "" || agent == fmt.Sprint(j.AgentID)) {
			requests = append(requests, jobRequestJSON(j.Job))
		}
	}
	return collection(requests)
}

func (a *Azure) listPackages(req *request) reply {
	var packages []object
	wanted := req.query("platform") + req.PathValue("platform")
	for _, architecture := range a.offeredArchitectures() {
		if wanted != "" && wanted != "linux-"+architecture {
			continue
		}
		var major, minor, patch int
		_, _ = fmt.Sscanf(a.published.Version, "%d.%d.%d", &major, &minor, &patch) // missing parts stay zero
		file := a.packageFile(architecture)
		packages = append(packages, object{
			"type": "agent", "platform": "linux-" + architecture, "filename": file, "downloadUrl": a.MirrorURL() + "/" + file,
			"hashValue": a.published.SHA256, "version": object{"major": major, "minor": minor, "patch": patch},
		})
	}
	return collection(packages)
}

// includes are the parts of an agent that come only when asked for.
type includes struct{ capabilities, assigned, lastCompleted bool }

func includesOf(req *request) includes {
	asked := func(flag string) bool { return strings.EqualFold(req.query(flag), "true") }
	return includes{asked("includeCapabilities"), asked("includeAssignedRequest"), asked("includeLastCompletedRequest")}
}

// SetEnabled flips an agent's switch, as a person can on the pool's page.
func (a *Azure) SetEnabled(id int64, enabled bool) {
	defer a.write()()
	r := a.mustRecord(id)
	r.Enabled = enabled
	a.offerWork(r)
}

func (a *Azure) agentJSON(r *record, include includes) object {
	agent := object{
		"id": r.ID, "name": r.Name, "osDescription": "Linux", "enabled": r.Enabled, "status": r.status(),
		"provisioningState": "Provisioned", "maxParallelism": 1, "createdOn": azureTime(r.Created),
	}
	if r.online() || !a.switches.OmitStatusChangedOn {
		agent["statusChangedOn"] = azureTime(r.statusChanged)
	}
	if !a.switches.NoAuthorization {
		agent["authorization"] = object{"clientId": r.clientID, "authorizationUrl": a.getAuthorizationURL()}
	}
	if include.capabilities {
		agent["systemCapabilities"] = maps.Clone(r.Capabilities)
	}
	switch {
	case !include.assigned:
	case r.job != nil:
		agent["assignedRequest"] = jobRequestJSON(r.job.Job)
	case r.settling:
		agent["assignedRequest"] = jobRequestJSON(r.lastJob.Job)
	case r.Busy:
		agent["assignedRequest"] = jobRequestJSON(Job{ID: JobID(r.ID + 1e6), Name: "seeded", Agent: r.Name, AgentID: r.ID, AssignedAt: r.Created})
	}
	if include.lastCompleted && r.lastJob != nil {
		agent["lastCompletedRequest"] = jobRequestJSON(r.lastJob.Job)
	}
	return agent
}

func jobRequestJSON(j Job) object {
	request := object{"requestId": j.ID, "jobId": j.uuid(0), "jobName": j.Name, "planType": "Build"}
	request["definition"] = object{"name": "ci"}
	request["owner"] = object{"_links": object{"web": object{"href": "https://ado.test/widgets/_build/results?buildId=" + strconv.Itoa(int(j.ID))}}}
	for key, at := range map[string]time.Time{
		"queueTime": j.QueuedAt, "assignTime": j.AssignedAt, "receiveTime": j.AcquiredAt, "finishTime": j.FinishedAt,
	} {
		if !at.IsZero() {
			request[key] = azureTime(at)
		}
	}
	if j.AgentID != 0 {
		request["reservedAgent"] = object{"id": j.AgentID, "name": j.Agent}
	}
	if j.Finished {
		request["result"] = j.Result
	}
	return request
}

func azureTime(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.9999999Z") }

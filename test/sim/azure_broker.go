package sim

import (
	"net/http"
	"strconv"
)

func (a *Azure) brokerRoutes(r router, apis string) {
	pool := apis + "/distributedtask/pools/{pool}"
	r.route("POST "+apis+"/oauth2/token", OpToken, a.issueAgentToken)
	r.route("GET "+apis+"/featureflags/{flag}", OpFeatureFlag, a.asAgent(a.featureFlag))
	r.route("POST "+pool+"/sessions", OpSession, a.asAgent(a.createSession))
	r.route("DELETE "+pool+"/sessions/{session}", OpEndSession, a.asAgent(a.deleteSession))
	r.routeBy("GET "+pool+"/messages", pollOrProbe, func(req *request) reply {
		if req.call.Op == OpProbe {
			return a.probe()
		}
		return a.asAgent(a.poll)(req)
	})
	r.route("DELETE "+pool+"/messages/{message}", OpAcknowledge, a.asAgent(func(*request, *record) reply {
		return reply{status: http.StatusNoContent}
	}))
	r.routeBy("PATCH "+pool+"/jobrequests/{job}", a.jobRequestOp, a.asAgent(a.updateJobRequest))
	r.route("POST "+apis+"/distributedtask/hubs/build/plans/{job}/events", OpComplete, a.asAgent(a.updateJobRequest))
}

func (a *Azure) asAgent(h func(*request, *record) reply) handler {
	return func(req *request) reply {
		r := a.listener(req)
		// An agent that was given no key signs in with the admin credential that it saved.
		if p := a.poolByID(req.number("pool")); r == nil && p != nil && a.adminCredential(req) != nil {
			r = a.named(p, req.call.Agent)
		}
		if r == nil {
			return reply{status: http.StatusUnauthorized}
		}
		return h(req, r)
	}
}

func (a *Azure) featureFlag(req *request, _ *record) reply {
	state := "Off"
	if map[string]bool{
		"distributedtask.agent.enhancedworkercrashhandling": a.switches.DeadWorkerReported,
		"distributedtask.agent.failjobwhenagentdies":        a.switches.ShutdownFailsJob,
	}[req.PathValue("flag")] {
		state = "On"
	}
	return ok(object{"effectiveState": state})
}

// gone is the answer for a deleted agent, if it is to be told.
func (a *Azure) gone(r *record) (reply, bool) {
	switch a.deletedAnswer(r) {
	case DeletedNotFound:
		return agentNotFound(r.pool, r.ID), true
	case DeletedUnauthorized, DeletedUntrusted:
		return reply{status: http.StatusUnauthorized}, true
	}
	return reply{}, false
}

func (a *Azure) createSession(req *request, r *record) reply {
	if answer, gone := a.gone(r); gone {
		return answer
	}
	if r.isRegisteredBySupervisor && a.switches.APIRegistration == APISessionRejected {
		return azureError(http.StatusForbidden, "AccessDeniedException", "Access denied. The agent needs Listen permissions for the pool.")
	}
	var in struct{ SystemCapabilities map[string]string }
	if !req.decode(&in) {
		return badAgent()
	}
	if !a.startSession(r) {
		return azureError(http.StatusConflict, "TaskAgentSessionConflictException", "The task agent "+r.Name+" already has an active session.")
	}
	if !a.switches.IgnoreSessionCapabilities {
		r.Capabilities = in.SystemCapabilities
	}
	return ok(object{"sessionId": r.session})
}

func (a *Azure) deleteSession(req *request, r *record) reply {
	if r.session == req.PathValue("session") {
		a.endSession(r)
	}
	return reply{status: http.StatusNoContent}
}

// poll repeats a message until a later poll names it as the last one seen, so a lost reply loses no job.
func (a *Azure) poll(req *request, r *record) reply {
	seen, _ := strconv.Atoi(req.query("lastMessageId"))
	return a.longPoll(req, r, func() (reply, bool) {
		if answer, gone := a.gone(r); gone {
			return answer, true
		}
		if r.session == "" || r.session != req.query("sessionId") {
			return azureError(http.StatusBadRequest, "TaskAgentSessionExpiredException", "The task agent session has expired."), true
		}
		j := r.job
		if j == nil {
			return reply{}, false
		}
		offer, cancel := 2*int(j.ID), 2*int(j.ID)+1
		switch {
		case !j.Acquired && seen != offer:
			return ok(object{"messageId": offer, "messageType": "PipelineAgentJobRequest", "body": jsonText(a.jobMessage(j))}), true
		case j.canceled && seen != cancel:
			return ok(object{"messageId": cancel, "messageType": "JobCancellation", "body": jsonText(object{"jobId": j.uuid(0)})}), true
		}
		return reply{}, false
	})
}

func (a *Azure) jobMessage(j *job) object {
	steps := []object{}
	for i, step := range j.spec.Steps {
		steps = append(steps, object{"id": j.uuid(i + 1), "condition": step.condition("succeeded()"), "inputs": object{"script": step.Run}})
	}
	return object{
		"requestId": j.ID, "jobId": j.uuid(0), "jobDisplayName": j.Name, "steps": steps,
		"plan": object{
			"planId": strconv.Itoa(int(j.ID)), "definition": object{"name": "ci"},
			"owner": object{"name": "20260101.1", "_links": object{"web": object{"href": a.url + "/widgets/_build/results?buildId=" + strconv.Itoa(int(j.ID))}}},
		},
		"variables": object{feedVariable: object{"value": a.feed.urlFor(j)}, "system.teamProject": object{"value": "widgets"}},
		"resources": systemConnection(a.url+"/", j),
	}
}

type jobReport struct {
	Result        string
	AgentShutdown bool
}

func (a *Azure) jobRequestOp(req *request) Op {
	var report jobReport
	if req.decode(&report) && report.Result != "" {
		return OpComplete
	}
	if j := a.jobByID(req.number("job")); j != nil && j.Acquired {
		return OpRenew
	}
	return OpAcquire
}

// updateJobRequest renews a job's lease, or ends the job if it is given a result.
func (a *Azure) updateJobRequest(req *request, r *record) reply {
	var report jobReport
	req.decode(&report)
	j := a.jobByID(req.number("job"))
	switch {
	case j == nil || j.record != r || j.Lost || j.Finished && report.Result == "":
		return azureError(http.StatusNotFound, "TaskAgentJobNotFoundException", "The job request was not found.")
	case j.Finished:
	case report.Result == "":
		a.renew(j)
	default:
		j.Interrupted = report.AgentShutdown
		a.finish(j, report.Result)
	}
	return ok(jobRequestJSON(j.Job))
}

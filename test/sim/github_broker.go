package sim

import "net/http"

func (g *GitHub) brokerRoutes() router {
	r := g.newRouter(reply{status: http.StatusNotFound})
	r.route("POST /session", OpSession, g.asRunner(g.createSession))
	r.route("DELETE /session", OpEndSession, g.asRunner(func(_ *request, r *record) reply {
		g.endSession(r)
		return ok(nil)
	}))
	r.routeBy("GET /message", pollOrProbe, func(req *request) reply {
		if req.call.Op == OpProbe {
			return g.probe()
		}
		return g.asRunner(g.poll)(req)
	})
	r.route("POST /acknowledge", OpAcknowledge, g.asRunner(g.acknowledge))
	return r
}

func (g *GitHub) asRunner(h func(*request, *record) reply) handler {
	return func(req *request) reply {
		r := g.listener(req)
		if r == nil {
			return reply{status: http.StatusUnauthorized}
		}
		return h(req, r)
	}
}

func brokerError(status int, kind, message string) reply {
	return reply{status: status, body: object{
		"source": "actions-broker-listener", "errorKind": kind, "statusCode": status, "errorMessage": message,
	}}
}

// gone is the answer for a deleted runner, if it is to be told.
func (g *GitHub) gone(r *record) (reply, bool) {
	switch g.deletedAnswer(r) {
	case DeletedNotFound:
		return brokerError(http.StatusNotFound, "RunnerNotFound", "Runner not found."), true
	case DeletedUnauthorized, DeletedUntrusted:
		return reply{status: http.StatusUnauthorized}, true
	}
	return reply{}, false
}

func (g *GitHub) createSession(req *request, r *record) reply {
	if answer, gone := g.gone(r); gone {
		return answer
	}
	session := object{}
	if !req.decode(&session) {
		return reply{status: http.StatusBadRequest}
	}
	if !g.startSession(r) {
		return reply{status: http.StatusConflict}
	}
	session["sessionId"] = r.session
	return ok(session)
}

func (g *GitHub) poll(req *request, r *record) reply {
	return g.longPoll(req, r, func() (reply, bool) {
		if answer, gone := g.gone(r); gone {
			return answer, true
		}
		switch j := r.job; {
		case g.switches.VersionRejected:
			return brokerError(http.StatusForbidden, "RunnerVersionTooOld",
				"Runner version v"+req.query("runnerVersion")+" is deprecated and cannot receive messages."), true
		case r.session == "" || r.session != req.query("sessionId"):
			return brokerError(http.StatusBadRequest, "RunnerSessionInvalid", "The runner session is invalid."), true
		case j != nil && !j.Acquired && j.offeredTo != r.session:
			j.offeredTo = r.session
			return g.message("RunnerJobRequest", object{
				"runner_request_id": j.uuid(0), "run_service_url": g.run.url + "/", "should_acknowledge": true, "billing_owner_id": "b",
			}), true
		case j != nil && j.canceled && j.cancelSentTo != r.session:
			j.cancelSentTo = r.session
			return g.message("JobCancellation", object{"jobId": j.uuid(0), "timeout": "00:05:00"}), true
		}
		return reply{}, false
	})
}

func (g *GitHub) message(kind string, body object) reply {
	g.messages++
	return ok(object{"messageId": g.messages, "messageType": kind, "body": jsonText(body)})
}

func (g *GitHub) acknowledge(req *request, r *record) reply {
	var in struct{ RunnerRequestID string }
	if !req.decode(&in) || r.job == nil || r.job != g.jobByUUID(in.RunnerRequestID) {
		return brokerError(http.StatusNotFound, "AcknowledgeJobNotFound", "Job not found.")
	}
	return ok(nil)
}

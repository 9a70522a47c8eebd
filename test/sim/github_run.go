package sim

import (
	"fmt"
	"net/http"
	"strings"
	"time"
)

func (g *GitHub) runRoutes() router {
	r := g.newRouter(reply{status: http.StatusNotFound})
	r.route("GET /pipelines/_apis/connectiondata", OpConnect, g.connectionData)
	r.route("POST /token", OpToken, g.agentToken)
	r.route("POST /acquirejob", OpAcquire, g.asRunner(g.acquireJob))
	r.route("POST /renewjob", OpRenew, g.renewJob)
	r.route("POST /completejob", OpComplete, g.completeJob)
	r.route("POST /actions/build/{plan}/jobs/{uuid}/runnerresolve/actions", OpResolveAction, g.resolveActions)
	r.route("POST /results/{job}/twirp/{service}/{method}", OpResults, g.twirp)
	r.route("PUT /results/{job}/logs/{method}", OpResults, g.uploadLog)
	return r
}

func (g *GitHub) connectionData(*request) reply {
	return ok(object{"instanceId": instanceID, "locationServiceData": object{
		"serviceOwner": distributedTaskArea, "defaultAccessMappingMoniker": "P",
		"lastChangeId": 1, "lastChangeId64": 1, "clientCacheFresh": false, "serviceDefinitions": []object{},
		"accessMappings": []object{{"displayName": "P", "moniker": "P", "accessPoint": g.pipelinesURL()}},
	}})
}

func jobNotFound() reply {
	return reply{status: http.StatusNotFound, body: object{
		"source": "actions-run-service", "statusCode": http.StatusNotFound, "errorMessage": "Job not found.",
	}}
}

func (g *GitHub) acquireJob(req *request, r *record) reply {
	var in struct{ JobMessageID string }
	if !req.decode(&in) || r.job == nil || r.job != g.jobByUUID(in.JobMessageID) {
		return jobNotFound()
	}
	g.renew(r.job)
	return ok(g.jobMessage(r.job))
}

// renewJob's answer to a request with no credential is a guess. For others, inject a fault on OpRenew BySupervisor.
func (g *GitHub) renewJob(req *request) reply {
	if _, token := req.authorization(); token == "" {
		return reply{status: http.StatusUnauthorized}
	}
	var in struct{ JobID string }
	req.decode(&in)
	j := g.jobByUUID(in.JobID)
	if j == nil || !j.Acquired || j.Finished {
		return jobNotFound()
	}
	return ok(object{"lockedUntil": g.renew(j).Format(time.RFC3339)})
}

func (g *GitHub) completeJob(req *request) reply {
	var in struct {
		JobID, Conclusion string
		StepResults       []struct{ Conclusion string }
	}
	req.decode(&in)
	j := g.jobByUUID(in.JobID)
	if j == nil || !j.Acquired || j.Lost {
		return jobNotFound()
	}
	if j.Finished {
		return ok(nil)
	}
	// A real runner has no feed. Its results are set-up, the job's own steps, then completion.
	if j.StepsRun == nil {
		for i := range min(len(j.spec.Steps), len(in.StepResults)-2) {
			if in.StepResults[i+1].Conclusion != "skipped" {
				j.StepsRun = append(j.StepsRun, i)
			}
		}
	}
	noteShutdown(j, req.body)
	g.finish(j, in.Conclusion)
	return ok(nil)
}

// noteShutdown reads the result and the log, as older runners say it in the log alone.
func noteShutdown(j *job, text []byte) {
	j.Interrupted = j.Interrupted || strings.Contains(string(text), "The runner has received a shutdown signal.")
}

func (g *GitHub) resultsURL(job int64) string { return fmt.Sprintf("%s/results/%d/", g.run.url, job) }

func (g *GitHub) twirp(req *request) reply {
	if method := req.PathValue("method"); strings.HasSuffix(method, "logssignedbloburl") {
		return ok(object{"logs_url": g.resultsURL(req.number("job")) + "logs/" + method + "?s=1", "blob_storage_type": "x"})
	}
	return ok(object{"ok": true})
}

func (g *GitHub) uploadLog(req *request) reply {
	// The job's log repeats the steps' logs, so those are dropped.
	if j := g.jobByID(req.number("job")); j != nil && strings.HasPrefix(req.PathValue("method"), "getjoblogs") {
		j.appendLog(req.body)
		noteShutdown(j, req.body)
	}
	return reply{status: http.StatusCreated}
}

func (g *GitHub) jobMessage(j *job) object {
	const stringToken, mappingToken, dictionary = 0, 2, 2
	literal := func(text string) object { return object{"type": stringToken, "lit": text} }
	steps := []object{}
	for i, step := range j.spec.Steps {
		name := fmt.Sprintf("__run_%d", i)
		steps = append(steps, object{
			"type": "action", "reference": object{"type": "script"}, "id": j.uuid(i + 1),
			"name": name, "contextName": name, "condition": step.condition("success()"), "background": step.Background,
			"inputs": object{"type": mappingToken, "map": []object{{"Key": literal("script"), "Value": literal(step.Run)}}},
		})
		if step.Uses != "" {
			steps[i]["reference"], steps[i]["inputs"] = buildActionReference(step.Uses), nil
		}
	}
	var container, services object
	if j.spec.Container != "" {
		container = literal(j.spec.Container)
	}
	if j.spec.Service != "" {
		services = object{"type": mappingToken, "map": []object{{"Key": literal("db"), "Value": literal(j.spec.Service)}}}
	}
	runURL := g.run.url + "/"
	var context []object
	for key, value := range (object{
		"repository": "acme/widgets", "repository_owner": "acme", "server_url": runURL, "api_url": runURL,
		"run_id": "1", "workflow": "ci", "event_name": "push", "ref": "refs/heads/main", "sha": strings.Repeat("0", 40),
		"event": object{"t": dictionary, "d": []object{}},
	}) {
		context = append(context, object{"k": key, "v": value})
	}
	return object{
		"messageType": "RunnerJobRequest",
		"plan":        object{"planId": newUUID(), "planType": "actions", "version": 0},
		"timeline":    object{"id": newUUID()},
		"jobId":       j.uuid(0), "jobDisplayName": j.Name, "jobName": "__default", "requestId": 0,
		"mask": []object{}, "fileTable": []string{"ci.yml"}, "steps": steps,
		"jobContainer": container, "jobServiceContainers": services,
		"variables": object{
			"system.github.job":              object{"value": "build"},
			"system.github.launch_endpoint":  object{"value": runURL},
			"system.github.results_endpoint": object{"value": g.resultsURL(int64(j.ID))},
			feedVariable:                     object{"value": g.feed.urlFor(j)},
		},
		"contextData": object{"github": object{"t": dictionary, "d": context}},
		"resources":   systemConnection(runURL, j),
	}
}

// systemConnection tells the worker where to report, and with what token.
func systemConnection(url string, j *job) object {
	return object{"endpoints": []object{{
		"name": "SystemVssConnection", "url": url, "data": object{},
		"authorization": object{"scheme": "OAuth", "parameters": object{"AccessToken": listenerJWT(j.record.clientID)}},
	}}}
}

// instanceID stays the same, or the runner would keep one more cache for every connection.
const instanceID = "7c1f0a52-3d4e-4b6a-9c8d-2e5f6a7b8c9d"

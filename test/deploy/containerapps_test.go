package deploy

import (
	"encoding/json"
	"regexp"
	"testing"
)

const (
	containerAppsExample = "container-apps.json"
	// A job has no setting for it.
	containerAppsGrace = "30s"
)

func containerAppsJobs(t *testing.T) []node {
	return example(t, containerAppsExample)[0].at("resources").list()
}

func TestContainerAppsTemplateDeclaresWhatItUses(t *testing.T) {
	text := read(t, examples+"/"+containerAppsExample)
	var template node
	must(t, json.Unmarshal([]byte(text), &template.value))
	for _, use := range regexp.MustCompile(`parameters\('(\w+)'\)`).FindAllStringSubmatch(text, -1) {
		if template.at("parameters."+use[1]).value == nil {
			t.Errorf("parameter %s is not declared", use[1])
		}
	}
	for _, job := range containerAppsJobs(t) {
		configuration := job.at("properties.configuration")
		users := append(job.at("properties.template.containers.0.env").list(), configuration.at("eventTriggerConfig.scale.rules.0.auth").list()...)
		for _, user := range users {
			if name := user.at("secretRef").String(); name != "" && named(configuration.at("secrets").list(), name).value == nil {
				t.Errorf("%s: secret %s is not declared", job.at("name"), name)
			}
		}
	}
}

func TestContainerAppsJobsGetTheStopBudgetThatTheyAreTold(t *testing.T) {
	for _, job := range containerAppsJobs(t) {
		budget := setting(job.at("properties.template.containers.0"), "ONEJOB_STOP_TIMEOUT")
		wantStopBudget(t, job.at("name").String(), budget, node{containerAppsGrace})
	}
}

func TestContainerAppsAgentFitsItsJob(t *testing.T) {
	jobs := containerAppsJobs(t)
	job := named(jobs, "onejob-agent").at("properties")
	agent := job.at("template.containers.0")
	placeholder := named(jobs, "onejob-placeholder").at("properties.template.containers.0")
	wantPlaceholderOf(t, agent, placeholder, job.at("configuration.eventTriggerConfig.scale.rules.0"))

	longest := setting(agent, "ONEJOB_IDLE_TIMEOUT").duration(t) + setting(agent, "ONEJOB_JOB_TIMEOUT").duration(t)
	if limit := job.at("configuration.replicaTimeout").duration(t); longest >= limit {
		t.Errorf("the agent may run for %v, but is stopped after %v", longest, limit)
	}
}

package compat

import (
	"cmp"
	"os"
	"os/exec"
	"slices"
	"strings"
)

const agentInputPrefix = "VSTS_AGENT_INPUT_"

// azureFamily covers Microsoft's start.sh, the Container Apps tutorial, the Azure Verified Modules (AVM) images and blue-agent.
var azureFamily = entrypointFamily{
	detectionVariables: []string{"AZP_URL", "AZP_TOKEN", "AZP_TOKEN_FILE", "AZP_POOL", agentInputPrefix + "URL"},
	secretVariables:    []string{"AZP_TOKEN", "AZP_TOKEN_FILE", "AZP_CLIENTSECRET", agentInputPrefix + "TOKEN", agentInputPrefix + "CLIENTSECRET", agentInputPrefix + "PASSWORD"},
	launcherScripts:    []string{"run.sh", "run-docker.sh", "runsvc.sh"},
	readVariables: func(r variableReader) {
		// All but the newest of these scripts allowed the agent to run as root, and their variables are the same.
		r.allowRoot(r.mapVariable("URL", "AZP_URL"))
		r.mapVariable("URL", r.findInputVariable(agentInputPrefix+"URL"))
		r.mapVariable("POOL", "AZP_POOL", r.findInputVariable(agentInputPrefix+"POOL"))
		r.mapVariable("WORK_DIR", "AZP_WORK", r.findInputVariable(agentInputPrefix+"WORK"))
		r.mapVariable("AGENT_DIR", "AZP_HOME")
		r.disableUpdatesIfEnabled("agent.disableupdate", trueIfSet)
		// blue-agent's image always sets this, with or without certificates.
		entries, _ := os.ReadDir(r.Env.Get("AZP_CUSTOM_CERT_PEM"))
		if slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return strings.HasSuffix(entry.Name(), ".crt") }) {
			r.mapVariable("CA_FILE", "AZP_CUSTOM_CERT_PEM")
		}
		r.readAzureName()
		r.readAzureCredential()
		r.readAzureLifetime()
		r.rejectDeploymentTargets()
	},
}

func (r variableReader) readAzureName() {
	if r.isEnabled("AZP_TEMPLATE_JOB", trueIfEquals("1")) {
		r.SetFallback("PLACEHOLDER", "true", "AZP_TEMPLATE_JOB")
		// KEDA's "parent" setting refers to the placeholder by this name.
		r.SetFallback("NAME", cmp.Or(r.Env.Get("AZP_AGENT_NAME"), joinName("", getHostname()))+"-template", "AZP_TEMPLATE_JOB")
	}
	r.setIfEnabled("AZP_PLACEHOLDER", trueIfSet, "PLACEHOLDER", "true")
	r.mapVariable("NAME", "AZP_AGENT_NAME", r.findInputVariable(agentInputPrefix+"AGENT"))
	r.mapVariable("NAME_PREFIX", "AZP_AGENT_NAME_PREFIX")
	r.setNameFromHostname("AZP_RANDOM_AGENT_SUFFIX", cmp.Or(r.Env.Get("AZP_AGENT_NAME_PREFIX"), "azure-devops-agent"))
}

// readAzureCredential keeps the scripts' precedence: a token file, then an identity, then a token.
func (r variableReader) readAzureCredential() {
	r.allowRoot(r.mapVariable("TOKEN_FILE", "AZP_TOKEN_FILE"))
	r.mapVariable("TENANT_ID", "AZP_TENANTID", r.findInputVariable(agentInputPrefix+"TENANTID"), "AZURE_TENANT_ID")
	r.mapVariable("CLIENT_SECRET", "AZP_CLIENTSECRET", r.findInputVariable(agentInputPrefix+"CLIENTSECRET"))
	if r.Env.Get("USRMI_ID") != "" {
		r.SetFallback("MANAGED_IDENTITY", "true", "USRMI_ID")
	}
	r.mapVariable("CLIENT_ID", "USRMI_ID")
	// These variables name a service principal. A missing client secret must not turn it into a managed identity.
	principal := r.mapVariable("CLIENT_ID", "AZP_CLIENTID", r.findInputVariable(agentInputPrefix+"CLIENTID"))
	if r.Lookup("TENANT_ID").Value == "" && principal != "" {
		r.SetFallback("MANAGED_IDENTITY", "false", principal)
	}
	r.mapVariable("CLIENT_ID", "AZURE_CLIENT_ID")
	if identity, _ := r.Env.GetFirst("USRMI_ID", "AZP_CLIENTID"); identity == "" {
		r.allowRoot(r.mapVariable("TOKEN", "AZP_TOKEN"))
		r.mapVariable("TOKEN", r.findInputVariable(agentInputPrefix+"TOKEN"))
	} else if _, err := exec.LookPath("az"); err == nil {
		r.Warnf(identity, "onejob does not run az login, so the Azure CLI is not authenticated for jobs").
			WithHint("run az login in the job; to silence this warning, set the id in AZURE_CLIENT_ID and unset AZP_TOKEN")
	}
	// If there is a token, AZURE_CLIENT_SECRET is meant for the job.
	if r.Lookup("TOKEN").Value+r.Lookup("TOKEN_FILE").Value == "" {
		r.mapVariable("CLIENT_SECRET", "AZURE_CLIENT_SECRET")
	}
}

// readAzureLifetime detects a script that ran more than one job. blue-agent and Container Apps jobs use the same
// variables as start.sh, but ran only one.
func (r variableReader) readAzureLifetime() {
	blueAgentVariable, _ := r.Env.GetFirst("AZP_TEMPLATE_JOB", "AZP_CUSTOM_CERT_PEM")
	usesStartScript := r.LookupExplicit("URL").Value == "" && r.Lookup("URL").Value != "" && r.Env.Get("CONTAINER_APP_JOB_NAME") == ""
	switch {
	case blueAgentVariable != "" && r.Lookup("PLACEHOLDER").Value+r.LookupExplicit("IDLE_TIMEOUT").Value == "":
		r.Warnf("ONEJOB_IDLE_TIMEOUT", "not set, so the agent waits for a job indefinitely; blue-agent (detected from %s) exited after one idle minute", blueAgentVariable).
			WithHint("set it to 1m, or to off")
	case blueAgentVariable == "" && usesStartScript && !r.hasOnceOption(agentInputPrefix):
		r.Legacy.PersistentReason = r.Source("URL") + " is set and the command has no --once"
	}
}

// rejectDeploymentTargets prevents a deployment target from joining an agent pool and running that pool's builds.
func (r variableReader) rejectDeploymentTargets() {
	for _, kind := range []string{"DEPLOYMENTGROUP", "DEPLOYMENTPOOL", "MACHINEGROUP", "ENVIRONMENT"} {
		variable, name := r.Env.GetFirst(r.findInputVariable(agentInputPrefix + kind + "NAME"))
		if flag := r.findInputVariable(agentInputPrefix + kind); name == "" && r.isEnabled(flag, trueIfEqualFold) {
			variable = flag
		}
		if variable != "" {
			r.Errorf(variable, "onejob registers only in agent pools, so this machine would run the builds of the pool %q", cmp.Or(r.Lookup("POOL").Value, "Default")).
				WithHint("keep the previous entrypoint for a deployment group or an environment, or unset this variable")
		}
	}
}

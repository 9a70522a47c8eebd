package compat

import (
	"cmp"
	"os"
	"path"
	"slices"
	"strings"

	"onejob/supervisor/config"
)

const runnerInputPrefix = "ACTIONS_RUNNER_INPUT_"

var githubFamily = entrypointFamily{
	detectionVariables: []string{
		runnerInputPrefix + "JITCONFIG", runnerInputPrefix + "URL", "REPO_URL", "ORG_NAME", "ENTERPRISE_NAME", "GH_URL", "GH_RUNNER_URL", "GITHUB_PAT",
		"RUNNER_TOKEN", "REGISTRATION_TOKEN_API_URL", "RUNNER_ORG", "RUNNER_REPO", "RUNNER_ENTERPRISE",
	},
	secretVariables: []string{
		"ACCESS_TOKEN", "RUNNER_TOKEN", "APP_PRIVATE_KEY", "GITHUB_PAT", "GH_RUNNER_TOKEN", "GH_RUNNER_APP_PRIVATE_KEY",
		runnerInputPrefix + "JITCONFIG", runnerInputPrefix + "TOKEN", runnerInputPrefix + "PAT",
	},
	launcherScripts: []string{"run.sh", "run-helper.sh", "runsvc.sh"},
	readVariables: func(r variableReader) {
		r.readScaleSet()
		r.readMyoung34()
		r.readContainerApps()
		r.readLegacyController()
		r.readRunnerInputs()
		if r.Lookup("JIT_CONFIG").Value+r.Lookup("JIT_CONFIG_FILE").Value != "" {
			r.Legacy.WorkRoot, r.Legacy.PersistentReason = config.SourcedValue{}, "" // a just-in-time configuration is for one job, and names its workspace
		}
	},
}

// readScaleSet reads the variables that actions-runner-controller sets for the vendor's run.sh.
func (r variableReader) readScaleSet() {
	argument := r.LookupExplicit(jitFlag.Name)
	r.SetFallback("JIT_CONFIG", argument.Value, argument.Source)
	r.mapVariable("DOCKER_WAIT", "RUNNER_WAIT_FOR_DOCKER_IN_SECONDS")
	r.setIfEnabled("RUNNER_UPDATE_CA_CERTS", trueIfSet, "UPDATE_CA_CERTS", "true")
}

// myoung34Variables are the variables that UNSET_CONFIG_VARS hides from jobs.
var myoung34Variables = strings.Fields(`APP_ID APP_LOGIN CONFIGURED_ACTIONS_RUNNER_FILES_DIR DISABLE_AUTOMATIC_DEREGISTRATION
	DISABLE_AUTO_UPDATE ENTERPRISE_NAME EPHEMERAL GITHUB_API_HOST GITHUB_API_PATH GITHUB_HOST LABELS NO_DEFAULT_LABELS ORG_NAME
	RANDOM_RUNNER_SUFFIX REPO_URL RUNNER_GROUP RUNNER_NAME RUNNER_NAME_PREFIX RUNNER_SCOPE RUNNER_WORKDIR RUN_AS_ROOT
	START_DOCKER_SERVICE UNSET_CONFIG_VARS`)

// readMyoung34 reads the variables of myoung34/docker-github-actions-runner, and of the Azure Verified Modules (AVM) image based on it.
func (r variableReader) readMyoung34() {
	r.mapVariable("REGISTRATION_TOKEN", "RUNNER_TOKEN")
	r.mapVariable("APP_ID", "APP_ID")
	r.mapVariable("POOL", "RUNNER_GROUP")
	r.mapVariable("LABELS", "RUNNER_LABELS", "LABELS")
	r.mapVariable("NAME", "RUNNER_NAME")
	r.mapVariable("NAME_PREFIX", "RUNNER_NAME_PREFIX")
	r.mapVariable("WORK_DIR", "RUNNER_WORKDIR")
	r.Legacy.WorkRoot.Source, r.Legacy.WorkRoot.Value = r.Env.GetFirst("RUNNER_WORKDIR_ROOT")
	r.setIfEnabled("NO_DEFAULT_LABELS", trueIfSet, "DEFAULT_LABELS", "false")
	r.setIfEnabled("DEBUG_OUTPUT", trueIfEquals("true"), "LOG_LEVEL", "debug")
	r.disableUpdatesIfEnabled("DISABLE_AUTO_UPDATE", trueIfSet)
	r.Legacy.DockerOptional = r.setIfEnabled("START_DOCKER_SERVICE", trueIfEquals("true"), "DOCKER", config.DockerStart)
	if r.Legacy.DockerOptional && config.Env(nil).WithFile("/etc/default/docker").Get("DOCKER_OPTS") != "" {
		r.Warnf("START_DOCKER_SERVICE", "the Docker daemon does not read DOCKER_OPTS from /etc/default/docker").WithHint("move the options to /etc/docker/daemon.json")
	}
	prefix, isSet := r.Env.Lookup("RUNNER_NAME_PREFIX")
	if !isSet {
		prefix = "github-runner"
	}
	r.setNameFromHostname("RANDOM_RUNNER_SUFFIX", config.TrimValue(prefix))

	// If GITHUB_PAT is set, REPO_URL comes from the Container Apps tutorial instead.
	if variable := r.readMyoung34Scope(); variable != "" && r.Env.Get("GITHUB_PAT") == "" {
		r.applyMyoung34Defaults(variable)
	}
	r.allowRoot(r.mapVariable("TOKEN", "ACCESS_TOKEN"))
	r.allowRoot(r.mapVariable("APP_KEY", "APP_PRIVATE_KEY"))
	if r.isEnabled("RUN_AS_ROOT", trueIfEquals("true")) {
		r.allowRoot("RUN_AS_ROOT")
	} else if r.Env.Get("RUN_AS_ROOT") != "" && os.Geteuid() == 0 {
		r.SetFallback("USER", "runner", "RUN_AS_ROOT")
	}
	if r.isEnabled("UNSET_CONFIG_VARS", trueIfEquals("true")) {
		r.Legacy.HiddenVariables = slices.Concat(r.Legacy.HiddenVariables, myoung34Variables)
	}
	if r.isEnabled("DISABLE_AUTOMATIC_DEREGISTRATION", trueUnlessFalse) {
		r.warnUnsupported("DISABLE_AUTOMATIC_DEREGISTRATION", "the runner is always removed")
	}
	if r.isEnabled("DEBUG_ONLY", trueUnlessFalse) {
		r.warnUnsupported("DEBUG_ONLY", "the runner is registered and run; onejob check shows the settings and registers nothing")
	}
	r.warnUnsupported("CONFIGURED_ACTIONS_RUNNER_FILES_DIR", "each start creates a new registration")
}

// applyMyoung34Defaults applies that image's defaults. The variable is the one that supplied the URL.
func (r variableReader) applyMyoung34Defaults(variable string) {
	source := "the default of " + variable + "'s entrypoint"
	r.SetFallback("NAME_PREFIX", "github-runner", source)
	r.SetFallback("LABELS", "default", source)
	r.Legacy.WorkRoot = cmp.Or(r.Legacy.WorkRoot, config.SourcedValue{Value: "/_work", Source: source})
	r.allowRoot(variable)
	if searchPath := r.Env.Get("PATH"); searchPath != "" {
		r.Env = r.Env.With("PATH", searchPath+":/actions-runner")
	}
	if !r.isEnabled("EPHEMERAL", trueIfSet) {
		r.Legacy.PersistentReason = "EPHEMERAL is not set"
	}
}

// readMyoung34Scope derives the URL from that image's variables, and returns the name of the one that it used, or "".
func (r variableReader) readMyoung34Scope() string {
	toOrigin := func(host string) string {
		host = strings.TrimRight(host, "/")
		if !strings.Contains(host, "://") {
			return "https://" + host
		}
		return host
	}
	host := toOrigin(cmp.Or(r.Env.Get("GITHUB_HOST"), "github.com"))
	variable, prefix := "REPO_URL", ""
	switch scope := strings.ToLower(r.Env.Get("RUNNER_SCOPE")); {
	case strings.HasPrefix(scope, "org") || scope == "" && r.isEnabled("ORG_RUNNER", trueIfEquals("true")):
		variable, prefix = "ORG_NAME", host+"/"
	case strings.HasPrefix(scope, "ent"):
		variable, prefix = "ENTERPRISE_NAME", host+"/enterprises/"
	}
	setVariable, _ := r.Env.GetFirst(variable, "REPO_URL", "ORG_NAME", "ENTERPRISE_NAME")
	if setVariable == "" || r.LookupExplicit("URL").Value != "" {
		return ""
	}
	if setVariable != variable {
		r.Warnf("RUNNER_SCOPE", "this scope needs %s, but only %s is set", variable, setVariable).WithHint("set RUNNER_SCOPE to repo, org or enterprise")
		return ""
	}
	r.SetFallback("URL", prefix+r.Env.Get(variable), variable)
	if source, _ := r.Env.GetFirst("GITHUB_API_HOST", "GITHUB_API_PATH"); source != "" {
		apiHost := cmp.Or(r.Env.Get("GITHUB_API_HOST"), strings.Replace(host, "//github.com", "//api.github.com", 1))
		r.SetFallback("API_URL", toOrigin(apiHost)+path.Join("/", cmp.Or(r.Env.Get("GITHUB_API_PATH"), "api/v3")), source)
	}
	return variable
}

// readContainerApps reads the variables of the Container Apps tutorial, and then of the AVM image for Container Instances.
func (r variableReader) readContainerApps() {
	r.mapVariable("URL", "GH_URL")
	r.allowRoot(r.mapVariable("URL", "GH_RUNNER_URL"))
	r.mapVariable("TOKEN", "GITHUB_PAT")
	if address := r.Env.Get("REGISTRATION_TOKEN_API_URL"); address != "" && r.LookupExplicit("URL").Value == "" {
		r.mapVariable("URL", "REGISTRATION_TOKEN_API_URL")
		for _, scope := range []string{"/repos/", "/orgs/", "/enterprises/"} {
			if root, _, found := strings.Cut(address, scope); found {
				r.SetFallback("API_URL", root, "REGISTRATION_TOKEN_API_URL")
			}
		}
	}

	if token := r.Env.Get("GH_RUNNER_TOKEN"); strings.HasPrefix(token, "gh") || strings.HasPrefix(token, "github_pat_") {
		r.allowRoot(r.mapVariable("TOKEN", "GH_RUNNER_TOKEN"))
	} else {
		r.mapVariable("REGISTRATION_TOKEN", "GH_RUNNER_TOKEN")
	}
	r.mapVariable("NAME", "GH_RUNNER_NAME")
	r.mapVariable("POOL", "GH_RUNNER_GROUP")
	r.mapVariable("API_URL", "GH_RUNNER_API_URL")
	r.mapVariable("APP_ID", "GH_RUNNER_APP_ID")
	r.allowRoot(r.mapVariable("APP_KEY", "GH_RUNNER_APP_PRIVATE_KEY"))
	if strings.EqualFold(r.Env.Get("GH_RUNNER_MODE"), "persistent") {
		r.Legacy.PersistentReason = "GH_RUNNER_MODE is persistent"
	}
}

// readLegacyController reads the variables of actions-runner-controller's older runner image.
func (r variableReader) readLegacyController() {
	variable, name := r.Env.GetFirst("RUNNER_REPO", "RUNNER_ORG", "RUNNER_ENTERPRISE")
	switch org := r.Env.Get("RUNNER_ORG"); {
	case variable == "":
		return
	case variable == "RUNNER_ENTERPRISE":
		name = "enterprises/" + name
	case variable == "RUNNER_REPO" && org != "" && !strings.Contains(name, "/"):
		name = org + "/" + name
	}
	r.SetFallback("URL", strings.TrimRight(cmp.Or(r.Env.Get("GITHUB_URL"), "https://github.com"), "/")+"/"+name, variable)
	r.mapVariable("AGENT_DIR", "RUNNER_ASSETS_DIR")
	r.setIfEnabled("DOCKERD_IN_RUNNER", trueIfEquals("true"), "DOCKER", config.DockerStart)
	if r.isEnabled("DOCKER_ENABLED", trueIfEquals("true")) && !r.isEnabled("DISABLE_WAIT_FOR_DOCKER", trueIfEquals("true")) {
		r.SetFallback("DOCKER", config.DockerRequire, "DOCKER_ENABLED")
		r.SetFallback("DOCKER_WAIT", cmp.Or(r.Env.Get("WAIT_FOR_DOCKER_SECONDS"), "120"), "WAIT_FOR_DOCKER_SECONDS")
	}
	r.disableUpdatesIfEnabled("DISABLE_RUNNER_UPDATE", trueIfEquals("true"))
	if !r.isEnabled("RUNNER_EPHEMERAL", trueIfEquals("true")) {
		r.Legacy.PersistentReason = "RUNNER_EPHEMERAL is not true"
	}

	// That image's script renamed externalstmp back to externals, ran the image's job hooks, and loaded /etc/environment.
	r.Legacy.RenamedDirs = map[string]string{"externalstmp": "externals"}
	for _, event := range []string{"started", "completed"} {
		variable, hook := "ACTIONS_RUNNER_HOOK_JOB_"+strings.ToUpper(event), "/etc/arc/hooks/job-"+event+".sh"
		if _, err := os.Stat(hook); err == nil && r.Env.Get(variable) == "" {
			r.Env = r.Env.With(variable, hook)
		}
	}
	for _, entry := range config.Env(nil).WithFile("/etc/environment") {
		if name, _, _ := strings.Cut(entry, "="); r.Env.Get(name) == "" && name[0] != '#' {
			r.Warnf("/etc/environment", "not loaded, so jobs do not get %s", name).WithHint("set the variable with ENV in the image")
		}
	}
	r.warnUnsupported("RUNNER_GRACEFUL_STOP_TIMEOUT", "set ONEJOB_STOP_TIMEOUT to the pod's grace period")
	r.warnUnsupported("STARTUP_DELAY_IN_SECONDS", "there is no delay; failed connections are retried")
	if r.isEnabled("RUNNER_STATUS_UPDATE_HOOK", trueIfEquals("true")) {
		r.warnUnsupported("RUNNER_STATUS_UPDATE_HOOK", "the Runner resource is not updated; onejob status and ONEJOB_LISTEN report the state")
	}
}

// readRunnerInputs reads the variables that correspond to the options of the runner's config.sh and run.sh.
func (r variableReader) readRunnerInputs() {
	input := func(name string) string { return r.findInputVariable(runnerInputPrefix + name) }
	r.mapVariable("JIT_CONFIG", input("JITCONFIG"))
	r.mapVariable("TOKEN", input("PAT"))
	r.mapVariable("REGISTRATION_TOKEN", input("TOKEN"))
	r.mapVariable("POOL", input("RUNNERGROUP"))
	r.mapVariable("NAME", input("NAME"))
	r.mapVariable("LABELS", input("LABELS"))
	r.mapVariable("WORK_DIR", input("WORK"))
	r.setIfEnabled(input("NO-DEFAULT-LABELS"), trueIfEqualFold, "DEFAULT_LABELS", "false")
	r.disableUpdatesIfEnabled(input("DISABLEUPDATE"), trueIfEqualFold)
	urlVariable := r.mapVariable("URL", input("URL"))
	if urlVariable != "" && !r.isEnabled(input("EPHEMERAL"), trueIfEqualFold) && !r.hasOnceOption(runnerInputPrefix) {
		r.Legacy.PersistentReason = input("EPHEMERAL") + " is not true"
	}
}

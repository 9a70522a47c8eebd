package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"onejob/test/fakeagent/behavior"
)

// githubAPI gives the REST root and the scope's prefix below it.
func githubAPI(page string) (root, scope string, err error) {
	u, err := url.Parse(page)
	if err != nil || u.Host == "" {
		return "", "", &refusal{message: "Invalid configuration provided for url. Terminating unattended configuration."}
	}
	scope = "/" + strings.Trim(u.Path, "/")
	switch {
	case strings.HasPrefix(scope, "/enterprises/"):
	case strings.Count(scope, "/") == 1:
		scope = "/orgs" + scope
	default:
		scope = "/repos" + scope
	}
	return u.Scheme + "://" + u.Host + "/api/v3", scope, nil
}

func (g github) configure() int {
	if g.exists(runnerFile) || g.exists(runnerFile+migrated) {
		g.complain("Cannot configure the runner because it is already configured. To reconfigure the runner, run 'config.cmd remove' or './config.sh remove' first.")
		return exitTerminated
	}
	root, scope, err := githubAPI(g.inputs["url"])
	if err != nil {
		return g.fail(err)
	}
	name := cmp.Or(g.inputs["name"], hostname())
	remote := g.newClient(name, "RemoteAuth "+g.inputs["token"])
	g.say("# Authentication")
	var tenant struct{ URL string }
	if err := remote.ask("POST", root+"/actions/runner-registration", object{"url": g.inputs["url"], "runner_event": "register"}, &tenant); err != nil {
		return g.fail(err)
	}
	g.say("√ Connected to GitHub")
	if err := g.saveKey(); err != nil {
		return g.fail(err)
	}
	group, err := g.findGroup(remote, root+scope)
	if err != nil {
		return g.fail(err)
	}
	var holders struct{ Runners []named }
	if err := remote.ask("Get", root+scope+"/actions/runners?name="+url.QueryEscape(name), nil, &holders); err != nil {
		return g.fail(err)
	}
	if len(holders.Runners) > 0 {
		if g.say("A runner exists with the same name"); !g.flag("replace") {
			return g.fail(&refusal{message: "A runner exists with the same name " + name + "."})
		}
	}

	var created struct {
		ID            json.Number
		Authorization struct {
			URL      string `json:"authorization_url"`
			Server   string `json:"server_url"`
			ClientID string `json:"client_id"`
		}
	}
	err = remote.ask("Post", root+"/actions/runners/register", object{
		"name": name, "group_id": group.ID, "labels": g.labels(), "ephemeral": g.flag("ephemeral"), "replace": len(holders.Runners) > 0,
	}, &created)
	if err == nil && created.ID == "" {
		err = errNullReference
	}
	if err != nil {
		return g.fail(err)
	}
	g.say("√ Runner successfully added")
	g.at(g.stopping, behavior.Registered)

	s := settings{
		AgentID: created.ID, AgentName: name, PoolID: group.ID, PoolName: group.Name, Ephemeral: g.flag("ephemeral"),
		ServerURL: tenant.URL, ServerURLV2: created.Authorization.Server, GitHubURL: g.inputs["url"], WorkFolder: cmp.Or(g.inputs["work"], "_work"),
	}
	if err := errors.Join(g.save(credentialsFile, oauthCredentials(created.Authorization.ClientID, created.Authorization.URL)), g.save(runnerFile, s)); err != nil {
		return g.fail(err)
	}
	g.at(g.stopping, behavior.Saved)
	g.say("√ Settings Saved.")
	return exitOK
}

var errNullReference = errors.New("Object reference not set to an instance of an object.") //nolint:staticcheck // .NET's words

func (g github) findGroup(remote *client, scope string) (named, error) {
	var list struct {
		Groups []named `json:"runner_groups"`
	}
	wanted := cmp.Or(g.inputs["runnergroup"], "Default")
	err := remote.ask("Get", scope+"/actions/runner-groups", nil, &list)
	for _, group := range list.Groups {
		if strings.EqualFold(group.Name, wanted) {
			return group, nil
		}
	}
	if list.Groups == nil {
		return named{}, cmp.Or(err, errNullReference)
	}
	return named{}, &refusal{message: `Could not find any self-hosted runner group named "` + wanted + `".`}
}

func (g github) labels() (labels []object) {
	names := strings.FieldsFunc(g.inputs["labels"], func(r rune) bool { return r == ',' })
	if !g.flag("no-default-labels") {
		names = append([]string{"self-hosted", "Linux", "X64"}, names...)
	}
	for _, name := range names {
		labels = append(labels, object{"name": name})
	}
	return labels
}

// ask is how configure and remove call the REST API: it prints each refusal, and tries three times unless that is a 404.
func (c *client) ask(method, target string, in, out any) error {
	for attempt := 1; ; attempt++ {
		err := c.sendOnce(c.stopping, strings.ToUpper(method), target, c.authorization, in, out)
		r := refusalOf(err)
		if r.status != 0 {
			c.complain("Http response code: %s from '%s %s' (Request Id: )", strings.ReplaceAll(http.StatusText(r.status), " ", ""), method, target)
			c.complain("%s", r.body)
		}
		if err == nil || r.status == http.StatusNotFound || attempt == 3 || !c.wait(c.stopping, seconds(1, 5)) {
			return err
		}
	}
}

// remove succeeds without asking the service if the files are gone.
func (g github) remove() int {
	var s settings
	if g.load(runnerFile, &s) != nil || !g.exists(credentialsFile) {
		g.say("Cannot connect to server, because config files are missing. Skipping removing runner from the server.")
	} else if !g.flag("local") {
		root, scope, err := githubAPI(s.GitHubURL)
		if err == nil {
			remote := g.newClient(s.AgentName, "RemoteAuth "+g.inputs["token"])
			err = remote.ask("Delete", root+scope+"/actions/runners/"+s.AgentID.String(), nil, nil)
		}
		if err != nil {
			g.complain("Failed: Removing runner from the server")
			return g.fail(err)
		}
		g.say("√ Runner removed successfully")
	}
	g.forget()
	return exitOK
}

// fail ends configure or remove, which have one exit code for every error.
func (g github) fail(err error) int {
	if r := refusalOf(err); r.status != 0 {
		g.complain("Response status code does not indicate success: %d (%s).", r.status, http.StatusText(r.status))
	} else {
		g.complain("%s", describe(err))
	}
	return exitTerminated
}

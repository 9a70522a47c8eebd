package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"onejob/test/fakeagent/behavior"
)

// named is a pool or an agent.
type named struct {
	ID            json.Number
	Name          string
	Authorization *struct{ ClientID, AuthorizationURL string }
}

// lookUp gives nil for a name that is not there.
func (c *client) lookUp(target, name string) (*named, error) {
	var list struct{ Value []*named }
	err := c.call(c.stopping, http.MethodGet, target+url.QueryEscape(name), nil, &list)
	for _, found := range list.Value {
		if strings.EqualFold(found.Name, name) {
			return found, nil
		}
	}
	return nil, err
}

func (a azure) configure() int {
	if a.exists(agentFile) {
		a.complain("Cannot configure the agent because it is already configured. To reconfigure the agent, run 'config.cmd remove' or './config.sh remove' first.")
		return exitTerminated
	}
	s := settings{
		AgentName: cmp.Or(a.inputs["agent"], hostname()), PoolName: cmp.Or(a.inputs["pool"], "default"),
		ServerURL: strings.TrimSuffix(a.inputs["url"], "/") + "/", WorkFolder: cmp.Or(a.inputs["work"], "_work"),
	}
	// Only https with a dot in the host defaults to PAT; the rest would try Negotiate.
	if u, err := url.Parse(s.ServerURL); err != nil || !strings.EqualFold(a.inputs["auth"], "PAT") && (u.Scheme != "https" || !strings.Contains(u.Host, ".")) {
		a.complain("Invalid configuration provided for username. Terminating unattended configuration.")
		return exitTerminated
	}
	if a.refusesPlainHTTP(s) {
		return exitTerminated
	}
	if a.useProxy(a.storedProxy()); a.inputProxy().Address != "" {
		a.useProxy(a.inputProxy())
	}
	admin := a.newClient(s.AgentName, basic(a.inputs["token"]))
	a.say(">> Connect:\n\nConnecting to server ...")
	var connection struct{ DeploymentType string }
	if err := admin.call(a.stopping, http.MethodGet, s.ServerURL+"_apis/connectionData", nil, &connection); err != nil {
		return a.fail(err)
	}
	publicKey, err := a.createKey()
	if err != nil {
		return a.fail(err)
	}
	a.say("\n>> Register Agent:\n")
	pool, err := admin.lookUp(s.ServerURL+"_apis/distributedtask/pools?poolName=", s.PoolName)
	if pool == nil {
		return a.fail(cmp.Or[error](err, &refusal{message: "Agent pool not found: '" + s.PoolName + "'"}))
	}
	s.PoolID, s.PoolName = pool.ID, pool.Name
	agent, err := a.register(admin, s, publicKey)
	if err != nil {
		return a.fail(err)
	}
	s.AgentID = agent.ID
	a.at(a.stopping, behavior.Registered)
	if err := a.saveIdentity(s, agent, connection.DeploymentType == "hosted"); err != nil {
		return a.fail(err)
	}
	a.at(a.stopping, behavior.Saved)
	a.say(stamped + "Settings Saved.")
	return exitOK
}

// refusesPlainHTTP keeps a token from being sent in the clear, even on loopback.
func (a azure) refusesPlainHTTP(s settings) bool {
	refused := strings.HasPrefix(s.ServerURL, "http://") && !strings.EqualFold(os.Getenv("VSS_ALLOW_UNSAFE_BASICAUTH"), "true")
	if refused {
		a.complain("Basic authentication requires a secure connection to the server.")
	}
	return refused
}

func (a azure) register(admin *client, s settings, publicKey object) (*named, error) {
	agents := poolURL(s) + "/agents"
	record := object{"name": s.AgentName, "version": a.version(), "maxParallelism": 1, "systemCapabilities": a.capabilities(s.AgentName)}
	record["authorization"] = object{"publicKey": publicKey}
	// The real one does not pause; this does, so that a spinning configure leaves a test some CPU.
	for ; ; time.Sleep(10 * time.Millisecond) {
		a.say("Scanning for tool capabilities.\nConnecting to the server.")
		agent, err := admin.lookUp(agents+"?agentName=", s.AgentName)
		switch {
		case err != nil:
			return nil, err
		case agent == nil:
			if err = admin.call(a.stopping, http.MethodPost, agents, record, &agent); err == nil {
				a.say("Successfully added the agent")
			}
			return agent, err
		case !a.flag("replace"):
			return nil, &refusal{message: "Pool " + s.PoolName + " already contains an agent with name " + s.AgentName + "."}
		default:
			a.say("Pool %s already contains an agent with name %s.", s.PoolName, s.AgentName)
			err = admin.call(a.stopping, http.MethodPut, agents+"/"+agent.ID.String(), record, &agent)
			if err == nil {
				a.say("Successfully replaced the agent")
			}
			if err == nil || errors.Is(err, context.DeadlineExceeded) {
				return agent, err
			}
		}
		a.complain("Failed to replace the agent.  Try again or ctrl-c to quit")
	}
}

// saveIdentity writes .agent last, so a failure here leaves a record that no file names.
func (a azure) saveIdentity(s settings, agent *named, isHosted bool) error {
	c := credentials{Scheme: "PAT"}
	c.Data.Token = a.inputs["token"]
	if agent.Authorization != nil {
		c = oauthCredentials(agent.Authorization.ClientID, agent.Authorization.AuthorizationURL)
		c.Data.OAuthEndpointURL = c.Data.AuthorizationURL
		if !isHosted {
			origin := regexp.MustCompile(`^\w+://[^/]+`)
			c.Data.OAuthEndpointURL = origin.ReplaceAllLiteralString(c.Data.AuthorizationURL, origin.FindString(s.ServerURL))
		}
	}
	if err := a.save(credentialsFile, c); err != nil {
		return err
	}
	a.say("Testing agent connection.")
	if _, err := a.signedIn(s, c).authorize(a.stopping, false); err != nil {
		return err
	}
	return errors.Join(a.save(agentFile, s), a.saveProxy(a.inputProxy()))
}

// remove succeeds without asking the service if either file is missing.
func (a azure) remove() int {
	const step = "Removing agent from the server"
	a.say(step)
	var s settings
	if a.load(agentFile, &s) != nil || !a.exists(credentialsFile) {
		a.say("Cannot connect to server, because config files are missing. Skipping removing agent from the server.")
	} else if a.refusesPlainHTTP(s) {
		return exitTerminated
	} else {
		admin := a.newClient(s.AgentName, basic(a.inputs["token"]))
		agent, err := admin.lookUp(poolURL(s)+"/agents?agentName=", s.AgentName)
		if agent != nil {
			err = admin.call(a.stopping, http.MethodDelete, poolURL(s)+"/agents/"+s.AgentID.String(), nil, nil)
		}
		switch {
		case err != nil:
			a.say("Failed: " + step)
			return a.fail(err)
		case agent == nil:
			a.say("Does not exist. Skipping " + step)
		default:
			a.say("Succeeded: " + step)
		}
	}
	a.discard(keyFile, ".proxy", ".proxybypass")
	for _, name := range []string{credentialsFile, agentFile} {
		a.say("Removing %s", name)
		a.discard(name)
		a.say("Succeeded: Removing %s", name)
	}
	return exitOK
}

func (a azure) fail(err error) int {
	if refusalOf(err).status == http.StatusUnauthorized {
		a.complain("VS30063: You are not authorized to access %s.", a.inputs["url"])
	} else {
		a.complain("%s", describe(err))
	}
	return exitTerminated
}

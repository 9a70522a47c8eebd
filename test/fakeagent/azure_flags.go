package main

import (
	"context"
	"net/http"
	"strings"
)

// The service's feature flags that change what the listener does.
const (
	flagReportsDeadWorker = "DistributedTask.Agent.EnhancedWorkerCrashHandling"
	flagFailsOnShutdown   = "DistributedTask.Agent.FailJobWhenAgentDies"
	flagOther             = "DistributedTask.Agent.Other"
)

func (b *azureBroker) flagURL(name string) string {
	return strings.TrimSuffix(b.settings.ServerURL, "/") + "/_apis/FeatureFlags/" + name
}

// featureFlag reads a failure as off. No signal cuts it short.
func (b *azureBroker) featureFlag(c *client, name string) bool {
	var flag struct{ EffectiveState string }
	_ = c.call(context.Background(), http.MethodGet, b.flagURL(name), nil, &flag)
	return flag.EffectiveState == "On"
}

func (b *azureBroker) beforeListening() {
	b.reportsDeadWorker = b.featureFlag(b.client, flagReportsDeadWorker)
	b.featureFlag(b.client, flagOther)
	b.featureFlag(b.client, flagOther)
}

func (b *azureBroker) beforeWorker() {
	b.featureFlag(b.client, flagOther)
	b.featureFlag(b.client, flagOther)
}

// beforeShutdown takes four requests, as it opens a new connection: a challenge, a token, a look-up and the flag.
func (b *azureBroker) beforeShutdown() order {
	fresh := b.signedIn(b.settings, b.credentials)
	_ = fresh.send(context.Background(), http.MethodGet, b.flagURL(flagOther), "", nil, nil)
	b.featureFlag(fresh, flagOther)
	if b.featureFlag(fresh, flagFailsOnShutdown) {
		return orderFail
	}
	return orderShutDown
}

func (b *azureBroker) reportsCrash() bool { return b.reportsDeadWorker }

// GitHub's listener asks nothing at these points.
func (*githubBroker) beforeListening()      {}
func (*githubBroker) beforeWorker()         {}
func (*githubBroker) beforeShutdown() order { return orderShutDown }
func (*githubBroker) reportsCrash() bool    { return true }

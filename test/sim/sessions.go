package sim

import (
	"net/http"
	"net/url"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// holdHeader lets a fake agent with shortened time-outs ask for a poll that is as much shorter.
const holdHeader = "X-Standin-Hold"

// startSession reports false if the record has a session already.
func (c *core) startSession(r *record) bool {
	if r.session != "" {
		return false
	}
	r.session, r.statusChanged = newUUID(), time.Now()
	r.Sessions++
	r.spent = r.spent && r.ephemeral
	c.listening[r.ID] = r
	c.expireUnlessPolled(r)
	c.offerWork(r)
	return true
}

func (c *core) endSession(r *record) {
	if r.session != "" {
		r.session, r.statusChanged = "", time.Now()
	}
	r.expiry.stop()
	delete(c.listening, r.ID)
	r.news.fire()
}

func (c *core) expireUnlessPolled(r *record) {
	if r.polls == 0 && r.session != "" {
		// The floor lets a live listener's next poll arrive.
		c.after(&r.expiry, max(c.switches.SessionLifetime, 50*time.Millisecond), func() { c.endSession(r) })
	}
}

// longPoll holds a request, with the lock released, until next has an answer for it.
func (c *core) longPoll(req *request, r *record, next func() (reply, bool)) reply {
	hold := c.switches.LongPollTimeout
	if asked, err := time.ParseDuration(req.Header.Get(holdHeader)); err == nil {
		hold = min(hold, asked)
	}
	timeout := time.NewTimer(hold)
	defer timeout.Stop()
	r.polls++
	r.expiry.stop()
	defer func() {
		r.polls--
		c.expireUnlessPolled(r)
	}()
	// An abandoned poll must not use up a message.
	for req.Context().Err() == nil {
		if answer, ok := next(); ok {
			return answer
		}
		news, newFault := r.news.next(), c.newFault.next()
		var answer reply
		c.mu.Unlock()
		select {
		case <-news:
		case <-req.Context().Done():
		case <-newFault:
			answer = reply{again: true}
		case <-timeout.C:
			answer = reply{status: http.StatusAccepted}
		}
		c.mu.Lock()
		if answer.again || answer.status != 0 {
			return answer
		}
	}
	return reply{reset: true}
}

// deletedAnswer is what a poll of r is told about its deletion; DeletedSilent if there is nothing to tell.
func (c *core) deletedAnswer(r *record) DeletedResponse {
	if !r.removed() || r.RemovedBy == ByService {
		return DeletedSilent
	}
	return c.switches.DeletedAgent
}

// probe answers a poll that has no credential.
func (c *core) probe() reply {
	if c.switches.ProbeAlwaysFails {
		return reply{status: http.StatusInternalServerError}
	}
	return reply{status: http.StatusUnauthorized}
}

func pollOrProbe(req *request) Op {
	if req.Header.Get("Authorization") == "" {
		return OpProbe
	}
	return OpPoll
}

// agentToken trades a listener's assertion for its access token. Signatures are not checked.
func (c *core) agentToken(req *request) reply {
	r := c.asserted(req)
	if r != nil && c.deletedAnswer(r) == DeletedUntrusted {
		return oauthError("invalid_request", "Registration was not found or is not medium trust. ClientType: ")
	}
	if r == nil || r.removed() && r.RemovedBy != ByService && c.switches.DeletedAgent != DeletedSilent {
		return oauthError("invalid_client", "Registration was not found.")
	}
	return ok(object{"access_token": listenerJWT(r.clientID), "token_type": "JWT", "expires_in": 3000})
}

func oauthError(code, description string) reply {
	return reply{status: http.StatusBadRequest, body: object{"error": code, "error_description": description}}
}

func (c *core) asserted(req *request) *record {
	form, _ := url.ParseQuery(string(req.body))
	return c.byClient[subject(form.Get("client_assertion"))]
}

// listener is the record whose access token the request bears.
func (c *core) listener(req *request) *record {
	_, token := req.authorization()
	return c.byClient[subject(token)]
}

func listenerJWT(clientID string) string {
	now := time.Now().Unix()
	claims := jwt.MapClaims{"iss": "sim", "aud": "sim", "sub": clientID, "nbf": now - 60, "exp": now + 7200, "orch_id": "o.b"}
	unsigned, _ := jwt.NewWithClaims(jwt.SigningMethodRS256, claims).SigningString() // plain values always encode
	return unsigned + ".c2ln"
}

func subject(token string) string {
	claims := jwt.MapClaims{}
	if _, _, err := jwt.NewParser().ParseUnverified(token, claims); err != nil {
		return ""
	}
	sub, _ := claims.GetSubject()
	return sub
}

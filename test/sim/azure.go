package sim

import (
	"cmp"
	"errors"
	"mime"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const distributedTaskArea = "a85b8835-c1a1-4aac-ae97-1c3d0ba72dbd"

// Azure simulates one Azure DevOps organisation or Server collection, and the Entra tenant that it trusts.
type Azure struct {
	*core
	entra, identity *port
	feed            feed
}

var _ Service = (*Azure)(nil)

// NewAzure starts the service.
func NewAzure(options Options) (*Azure, error) {
	a := &Azure{core: newCore(PlatformAzure, options)}
	a.throttled = blocked
	if err := a.start(); err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

// start holds the lock, so that no handler sees a port or the URL unset.
func (a *Azure) start() error {
	defer a.write()()
	base := "/acme"
	if a.options.Collection {
		base = "/tfs/DefaultCollection"
	}
	routes := a.newRouter(htmlPage(http.StatusNotFound, "Page not found"))
	a.restRoutes(routes, strings.ToLower(base)+"/_apis")
	a.brokerRoutes(routes, strings.ToLower(base)+"/_apis")
	var errs [4]error
	a.api, errs[0] = a.listen(routes, a.options.TLS)
	a.entra, errs[1] = a.listen(a.entraRoutes(), true)
	a.identity, errs[2] = a.listen(a.identityRoutes(), false)
	a.feed, errs[3] = a.startFeed()
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	a.url = a.api.url + base
	return nil
}

func (a *Azure) RefuseConnections(group Op) *Injection {
	if group == AllOps {
		return a.refuse(a.api)
	}
	return a.InjectFault(Fault{On: group, Do: ResetConnection()})
}

func azureError(status int, typeKey, message string) reply {
	return reply{status: status, body: object{
		"$id": "1", "innerException": nil, "message": message, "typeKey": typeKey, "errorCode": 0, "eventId": 3000,
		"typeName": "Microsoft.TeamFoundation.DistributedTask.WebApi." + typeKey + ", Microsoft.TeamFoundation.DistributedTask.WebApi",
	}}
}

func blocked(status int, retryAfter time.Duration) reply {
	return azureError(status, "RequestBlockedException", "TF400733: The request has been canceled: Request was blocked due to exceeding usage of resource.").
		with("X-RateLimit-Resource", "Core").with("X-RateLimit-Remaining", "0").retryAfter(retryAfter)
}

func collection(values []object) reply {
	return ok(object{"count": len(values), "value": append([]object{}, values...)})
}

// admin guards a handler with the credential's checks, the rate limit and the API version.
func (a *Azure) admin(h handler) handler {
	return func(req *request) reply {
		cred := a.adminCredential(req)
		switch {
		case cred == nil:
			return a.signIn(req)
		case !a.spendQuota():
			return blocked(http.StatusTooManyRequests, time.Until(a.quota.reset)).
				with("X-RateLimit-Reset", strconv.FormatInt(a.quota.reset.Unix(), 10))
		case req.Method == http.MethodGet || req.Method == http.MethodOptions:
		case apiVersion(req) == "":
			return azureError(http.StatusBadRequest, "VssVersionNotSpecifiedException", "No api-version was supplied for the \""+req.Method+"\" request.")
		case cred.readOnly:
			return azureError(http.StatusForbidden, "AccessDeniedException", "Access denied. The identity needs Manage permissions for the pool to perform the action.")
		}
		if number, _, _ := strings.Cut(apiVersion(req), "-"); number > a.maxVersion() {
			return azureError(http.StatusBadRequest, "VssVersionOutOfRangeException", "The requested REST API version of "+number+" is out of range for this server.")
		}
		return h(req)
	}
}

// adminCredential accepts an Entra token as a password too, which is how configure is given one.
func (a *Azure) adminCredential(req *request) *credential {
	switch scheme, token := req.authorization(); scheme {
	case "basic":
		return a.valid(token, accessToken, entraToken)
	case "bearer":
		return a.valid(token, entraToken)
	}
	return nil
}

func apiVersion(req *request) string {
	_, parameters, _ := mime.ParseMediaType(req.Header.Get("Accept"))
	return cmp.Or(req.query("api-version"), parameters["api-version"])
}

func (a *Azure) maxVersion() string {
	if a.options.Collection {
		return "6.0"
	}
	return "7.2"
}

func signInPage(*request) reply {
	return htmlPage(http.StatusNonAuthoritativeInfo, "Azure DevOps Services | Sign In")
}

func (a *Azure) signIn(req *request) reply {
	const reason = "TF400813: The user is not authorized to access this resource."
	unauthorized := azureError(http.StatusUnauthorized, "UnauthorizedRequestException", reason).with("X-TFS-ServiceError", url.QueryEscape(reason))
	switch mode := a.switches.AuthFailure; {
	case mode == SignInRedirect:
		return reply{status: http.StatusFound}.with("Location", a.api.url+"/_signin")
	case mode == SignInPage:
	case mode == SignInUnauthorized || req.Method == http.MethodPatch:
		return unauthorized
	case req.Header.Get("X-TFS-FedAuthRedirect") == "Suppress":
		unauthorized.body = nil
		return unauthorized
	}
	return signInPage(req)
}

// locations answers the OPTIONS request by which the SDKs learn the routes.
func (a *Azure) locations(*request) reply {
	var locations []object
	for _, l := range []struct{ id, area, name, route string }{
		{"a8c47e17-4d56-4a56-92bb-de7ea7dc65be", "distributedtask", "pools", "{area}/{resource}/{poolId}"},
		{"e298ef32-5878-4cab-993c-043836571f42", "distributedtask", "agents", "{area}/pools/{poolId}/{resource}/{agentId}"},
		{"fc825784-c92a-4299-9221-998a02d1b54f", "distributedtask", "jobrequests", "{area}/pools/{poolId}/{resource}/{requestId}"},
		{"8ffcd551-079c-493a-9c02-54346299d144", "distributedtask", "packages", "{area}/{resource}/{packageType}/{platform}/{version}"},
		{"134e239e-2df3-4794-a6f6-24f1f19ec8dc", "distributedtask", "sessions", "{area}/pools/{poolId}/{resource}/{sessionId}"},
		{"c3a054f6-7a8a-49c0-944e-3a8e5d7adfd7", "distributedtask", "messages", "{area}/pools/{poolId}/{resource}/{messageId}"},
		{"e81700f7-3be2-46de-8624-2eb35882fcaa", "Location", "ResourceAreas", "{resource}/{areaId}"},
	} {
		locations = append(locations, object{
			"id": l.id, "area": l.area, "resourceName": l.name, "routeTemplate": "_apis/" + l.route, "resourceVersion": 1,
			"minVersion": "1.0", "maxVersion": a.maxVersion(), "releasedVersion": min("7.1", a.maxVersion()),
		})
	}
	return collection(locations)
}

func (a *Azure) resourceAreas(*request) reply {
	if a.options.Collection {
		return collection(nil)
	}
	return collection([]object{{"id": distributedTaskArea, "name": "distributedtask", "locationUrl": a.url + "/"}})
}

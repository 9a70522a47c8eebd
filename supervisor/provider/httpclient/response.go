package httpclient

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
)

// ErrNotAPI is wrapped by the error for a 404 response that did not come from the service's API.
var ErrNotAPI = errors.New("not a response of the API")

// Response is an HTTP response with a buffered body.
type Response struct {
	Request    *http.Request
	StatusCode int
	Header     http.Header
	Body       []byte
}

func (r Response) isHTML() bool { return bytes.HasPrefix(bytes.TrimSpace(r.Body), []byte("<")) }

// isSuccess checks the body as well as the status code: Azure DevOps responds to an invalid token with 203 and a
// sign-in page, and a gateway can respond to anything with an empty 200. The adapter must confirm a DELETE that gets a 200.
func (r Response) isSuccess() bool {
	if r.StatusCode == http.StatusNoContent {
		return r.Request.Method != http.MethodGet
	}
	hasSuccessStatus := r.StatusCode == http.StatusOK || r.StatusCode == http.StatusCreated
	if len(r.Body) == 0 {
		return hasSuccessStatus && r.Request.Method == http.MethodDelete
	}
	startsLikeJSON := strings.IndexByte("{[ \t\r\n", r.Body[0]) >= 0 && !r.isHTML()
	return hasSuccessStatus && startsLikeJSON && !strings.Contains(r.Header.Get("Content-Type"), "html")
}

// isSafeRedirect reports whether r redirects to the same origin with the same method, as for a renamed repository.
// Another origin would receive the token, and a DELETE that became a GET would appear to succeed.
func (r Response) isSafeRedirect() bool {
	preservesAnyMethod := r.StatusCode == http.StatusTemporaryRedirect || r.StatusCode == http.StatusPermanentRedirect
	redirectsToGet := r.StatusCode == http.StatusMovedPermanently || r.StatusCode == http.StatusFound
	location := r.parseLocation()
	isSameOrigin := location != nil && location.Scheme == r.Request.URL.Scheme && location.Host == r.Request.URL.Host
	return isSameOrigin && (preservesAnyMethod || redirectsToGet && r.Request.Method == http.MethodGet)
}

// parseLocation returns the Location header as an absolute URL, or nil if it is missing or malformed.
func (r Response) parseLocation() *url.URL {
	location, err := r.Request.URL.Parse(r.Header.Get("Location"))
	if err != nil || r.Header.Get("Location") == "" {
		return nil
	}
	return location
}

// classifyStatus returns an error whose Err is unset, and the text that explains it, by the rules common to all services.
// If hasSucceeded is true, the base URL is known to be correct, so a 404 is transient unless the API sent it.
func (r Response) classifyStatus(hasSucceeded bool) (*provider.Error, string) {
	var body struct{ Message string }
	_ = json.Unmarshal(r.Body, &body) // the message is optional
	status := r.StatusCode
	err := &provider.Error{HadNoEffect: status >= 300 && status < 500}
	switch {
	case status == http.StatusTooManyRequests, status == http.StatusForbidden && isThrottled(r.Header, body.Message):
		err.Kind = provider.Unreachable
		err.RetryAt = computeRetryTime(r.Header)
		return err, "throttled: " + body.Message
	case status >= 500, status == http.StatusRequestTimeout:
		err.Kind = provider.Unreachable
		err.RetryAt = ParseRetryAfter(r.Header)
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		err.Kind = provider.Unauthorized
	case status == http.StatusNotFound && (hasSucceeded || len(r.Body) == 0):
		err.Kind = provider.Unreachable
	case status == http.StatusNotFound:
		err.Kind = provider.InvalidConfig
	case status == http.StatusProxyAuthRequired:
		err.Kind = provider.InvalidConfig
		return err, errProxyAuth.Error()
	case status >= 300 && status < 400 && r.parseLocation() != nil:
		err.Kind = provider.Unauthorized
		return err, fmt.Sprintf("a redirect to %s, where the token cannot safely be sent; check the credential and the URL", r.parseLocation().Host)
	case status == http.StatusNonAuthoritativeInfo, status < 300 && r.isHTML():
		err.Kind = provider.Unauthorized
		// A gateway's page can also replace the response to a POST that registered a runner.
		err.HadNoEffect = status == http.StatusNonAuthoritativeInfo || r.Request.Method != http.MethodPost
		return err, "a sign-in page, so the credential is wrong or has expired"
	case status == http.StatusOK, status == http.StatusCreated, status == http.StatusNoContent:
		err.Kind = provider.Unreachable
		return err, "not a valid API response, so a proxy or gateway may have sent it"
	}
	return err, body.Message
}

// newResponseError classifies an unsuccessful response, and describes it with token redacted.
func (t *authTransport) newResponseError(response Response, token string) *provider.Error {
	err, detail := response.classifyStatus(t.hasSucceeded.Load())
	statusKind := err.Kind
	if t.ClassifyError != nil {
		t.ClassifyError(response, err)
	}

	reason, _ := url.QueryUnescape(response.Header.Get(t.ReasonHeader))
	detail = cmp.Or(detail, reason, http.StatusText(response.StatusCode))
	_, encodedToken, _ := strings.Cut(t.FormatAuthorization(token), " ")
	if token != "" {
		detail = strings.NewReplacer(encodedToken, "(secret)", token, "(secret)").Replace(detail)
	}
	message := fmt.Sprintf("%s returned HTTP %d: %.300s", response.Request.URL.Host, response.StatusCode, detail)
	if requestID := response.Header.Get(t.RequestIDHeader); requestID != "" {
		message += fmt.Sprintf(" (request %.60s)", requestID)
	}
	if err.Kind == provider.Unauthorized {
		message += " (credential from " + t.Tokens.DescribeSource() + ")"
	}
	err.Err = errors.New(message)
	if response.StatusCode == http.StatusNotFound && err.Kind == statusKind {
		err.Err = hint.Wrap(fmt.Errorf("%s, which is %w", message, ErrNotAPI), "check the URL")
	}
	return err
}

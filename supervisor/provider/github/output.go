package github

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"onejob/supervisor/provider"
	"onejob/supervisor/provider/agentlog"
)

// commandOutput is the output of a failed "configure" or "remove". For each unsuccessful response of the REST API,
// stderr has a line that names the request, followed by the body. The last line of stderr is the final error.
type commandOutput struct {
	agentlog.StderrTail
	// isNameTaken is true if the name check of "configure" failed, which precedes any request to register.
	isNameTaken bool
}

const responseLinePrefix = "Http response code: "

func (o *commandOutput) addLine(line []byte, isStderr bool) {
	o.AddLine(line, isStderr)
	o.isNameTaken = o.isNameTaken || !isStderr && string(line) == "A runner exists with the same name"
}

// parseLastResponse returns the HTTP response that made the command fail. The status is 0 if it failed for another reason.
func (o *commandOutput) parseLastResponse() (status int, method, body string) {
	for i, line := range slices.Backward(o.StderrTail) {
		if strings.HasPrefix(line, responseLinePrefix) && i < len(o.StderrTail)-1 {
			rest := o.StderrTail[i+1:]
			_, _ = fmt.Sscanf(rest[len(rest)-1], "Response status code does not indicate success: %d", &status) // on a mismatch, status stays 0
			_, request, _ := strings.Cut(line, " from '")
			method, _, _ = strings.Cut(request, " ")
			lines := slices.DeleteFunc(slices.Clone(rest[:len(rest)-1]), func(line string) bool { return strings.HasPrefix(line, "Failed: ") })
			return status, strings.ToUpper(method), strings.Join(lines, "\n")
		}
	}
	return 0, "", ""
}

// classifyFailure returns the kind of the failure, and whether the output proves that the command changed nothing.
func (o *commandOutput) classifyFailure() (kind provider.ErrorKind, hadNoEffect bool) {
	status, method, body := o.parseLastResponse()
	// A conflict can be the response to the retry of a request that took effect.
	wasRejected := status < 500 && status != http.StatusConflict && !o.ContainsAny(serverErrorPatterns...)
	hadNoEffect = status != 0 && (method == http.MethodGet || wasRejected)
	switch {
	case o.isNameTaken:
		return provider.NameTaken, true
	case o.ContainsAny("runner version is out of date", "minimum runner version"):
		return provider.VersionUnsupported, true
	case o.ContainsAny("could not find any self-hosted runner group"):
		return provider.InvalidConfig, true
	case status == 0:
		return o.StderrTail[max(len(o.StderrTail)-1, 0):].ClassifyError(), false
	case status >= 500, status == http.StatusRequestTimeout, status == http.StatusTooManyRequests, strings.Contains(body, "rate limit"),
		status == http.StatusNotFound && body == "":
		return provider.Unreachable, hadNoEffect
	case status == http.StatusNotFound && method == http.MethodDelete && isGitHubError([]byte(body)):
		return provider.NotFound, hadNoEffect
	case status == http.StatusNotFound, status == http.StatusUnauthorized, status == http.StatusForbidden:
		return provider.Unauthorized, hadNoEffect
	case status == http.StatusUnprocessableEntity && method == http.MethodDelete:
		return provider.AgentBusy, hadNoEffect
	case status == http.StatusUnprocessableEntity:
		return provider.InvalidConfig, hadNoEffect
	}
	return provider.Unexpected, hadNoEffect
}

// serverErrorPatterns match the responses after which it is unknown whether the request took effect.
var serverErrorPatterns = []string{"code: internalservererror", "code: badgateway", "code: serviceunavailable", "code: gatewaytimeout"}

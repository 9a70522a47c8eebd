package sim

import (
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// Effect is what a fault does to a request.
type Effect func(*exchange) reply

// RespondStatus responds with status and no body. 409 on OpSession is a session conflict.
func RespondStatus(status int) Effect {
	return func(*exchange) reply { return reply{status: status} }
}

// Respond responds with status, contentType and body.
func Respond(status int, contentType, body string) Effect {
	return func(*exchange) reply {
		return reply{status: status, body: []byte(body)}.with("Content-Type", contentType)
	}
}

// RespondHTML responds with status and an HTML page, as a proxy or a login page would.
func RespondHTML(status int) Effect {
	return func(*exchange) reply { return htmlPage(status, http.StatusText(status)) }
}

func htmlPage(status int, title string) reply {
	page := fmt.Sprintf("<!DOCTYPE html>\n<html><head><title>%s</title></head><body><h1>%[1]s</h1></body></html>\n", title)
	return reply{status: status, body: []byte(page)}.with("Content-Type", "text/html; charset=utf-8")
}

// ResetConnection resets the connection without handling the request.
func ResetConnection() Effect {
	return func(*exchange) reply { return reply{reset: true} }
}

// DropResponse handles the request, and then resets the connection.
func DropResponse() Effect { return HandleThen(ResetConnection()) }

// HandleThen handles the request, and then responds with another effect, such as a gateway's 504 or a hang.
func HandleThen(then Effect) Effect {
	return func(x *exchange) reply {
		x.proceed()
		return then(x)
	}
}

// Hang never responds.
func Hang() Effect {
	return func(x *exchange) reply {
		<-x.Context().Done()
		return reply{reset: true}
	}
}

// Delay handles the request after delay, even if the client has disconnected.
func Delay(delay time.Duration) Effect {
	return func(x *exchange) reply {
		select {
		case <-time.After(delay):
		case <-x.core.closed:
		}
		return x.proceed()
	}
}

// LimitBandwidth handles the request, and responds after the time that a binary body takes at bitsPerSecond.
func LimitBandwidth(bitsPerSecond int) Effect {
	return func(x *exchange) reply {
		response := x.proceed()
		body, _ := response.body.([]byte)
		select {
		case <-time.After(time.Duration(8*len(body)) * time.Second / time.Duration(bitsPerSecond)):
		case <-x.core.closed:
		}
		return response
	}
}

// Throttle responds with status (429, or GitHub's 403) and the vendor's message. It sets Retry-After unless retryAfter is zero.
func Throttle(status int, retryAfter time.Duration) Effect {
	return func(x *exchange) reply { return x.core.throttled(status, retryAfter) }
}

// AddRetryAfter handles the request and adds Retry-After to the response, as Azure does before it blocks a caller.
func AddRetryAfter(retryAfter time.Duration) Effect {
	return func(x *exchange) reply { return x.proceed().retryAfter(retryAfter) }
}

func (r reply) retryAfter(wait time.Duration) reply {
	if wait <= 0 {
		return r
	}
	return r.with("Retry-After", strconv.Itoa(int((wait+time.Second-1)/time.Second)))
}

// Redirect responds 307, with the same path and query at origin.
func Redirect(origin string) Effect {
	return func(x *exchange) reply {
		return reply{status: http.StatusTemporaryRedirect}.with("Location", origin+x.RequestURI)
	}
}

// RespondOversized responds 200 with a JSON document of about size bytes, streamed in constant memory.
func RespondOversized(size int64) Effect {
	return func(*exchange) reply { return reply{status: http.StatusOK, padding: size} }
}

package sim

import "net/http"

// BehindGateway simulates a gateway that has recovered before its backend. It rejects a request without a credential itself, as it
// normally does, and applies the effect to every other request.
func BehindGateway(behind Effect) Effect {
	return func(x *exchange) reply {
		if _, token := x.authorization(); token == "" && x.call.By == BySupervisor {
			return reply{status: http.StatusUnauthorized}
		}
		return behind(x)
	}
}

package status

import (
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// maxConnections bounds the memory and the file descriptors that clients can consume.
	maxConnections = 128
	// maxWaiters limits the requests to /status?wait, which reserves half of the connections for probes.
	maxWaiters = maxConnections / 2
	// idleConnTimeout is how long connections that have sent no request may block new ones.
	idleConnTimeout = 20 * time.Millisecond
)

// connLimiter limits a server to maxConnections. Further connections wait in the listen backlog.
type connLimiter struct {
	semaphore chan struct{}

	mu        sync.Mutex
	idleConns map[net.Conn]bool
}

func newConnLimiter() *connLimiter {
	return &connLimiter{semaphore: make(chan struct{}, maxConnections), idleConns: map[net.Conn]bool{}}
}

// trackConnState is an http.Server's ConnState hook. While it blocks, the server accepts no connection.
func (l *connLimiter) trackConnState(connection net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		l.acquireSlot()
	case http.StateClosed:
		<-l.semaphore
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if state == http.StateNew {
		l.idleConns[connection] = true
	} else {
		delete(l.idleConns, connection)
	}
}

func (l *connLimiter) acquireSlot() {
	for {
		select {
		case l.semaphore <- struct{}{}:
			return
		case <-time.After(idleConnTimeout):
			l.closeIdleConns()
		}
	}
}

// closeIdleConns closes only the read side, so that a request that has already arrived still gets its response.
func (l *connLimiter) closeIdleConns() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for connection := range l.idleConns {
		_ = connection.(interface{ CloseRead() error }).CloseRead() // the client may have disconnected
	}
	clear(l.idleConns)
}

// limitBodyReadTime times out a request whose body does not arrive. No handler reads a body, but net/http drains it.
func limitBodyReadTime(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		if request.ContentLength != 0 {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(idleConnTimeout)) // the client may have disconnected
		}
		next.ServeHTTP(w, request)
	}
}

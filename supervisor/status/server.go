// Package status serves the state of a running onejob to probes, stop hooks and operators.
// The server is read-only, and exposes no secret.
package status

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"time"

	"onejob/supervisor/hint"
)

// Server serves on Unix sockets, on TCP, or on both.
type Server struct {
	listeners  []net.Listener
	socketPath string
	httpServer *http.Server
	limiter    *connLimiter
	closed     chan struct{}
}

// ListenTCP returns a Server that listens on address, or on nothing if address is "".
func ListenTCP(address string) (*Server, error) {
	limiter := newConnLimiter()
	s := &Server{limiter: limiter, closed: make(chan struct{}), httpServer: &http.Server{
		ReadTimeout:    5 * time.Second,            // for reading the request; it does not limit /status?wait
		ErrorLog:       log.New(io.Discard, "", 0), // the default would bypass the log's queue and format
		MaxHeaderBytes: 16 << 10,
		ConnState:      limiter.trackConnState,
	}}
	s.httpServer.SetKeepAlivesEnabled(false) // an idle connection would occupy a slot that a probe needs
	if address != "" {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return nil, hint.Wrap(fmt.Errorf("ONEJOB_LISTEN: %w", err), "choose a free port above 1023")
		}
		s.listeners = append(s.listeners, listener)
	}
	return s, nil
}

// Listen is ListenTCP, and also listens on socketPath, or on the default sockets if socketPath is "".
// A failure to listen on a default socket is no error.
func Listen(address, socketPath string) (*Server, error) {
	s, err := ListenTCP(address)
	if err != nil {
		return nil, err
	}
	if socketPath == "" {
		s.listeners = append(s.listeners, listenOnDefaultSockets()...)
		return s, nil
	}
	listener, err := listenOnPath(socketPath)
	if err != nil {
		return nil, hint.Wrap(fmt.Errorf("ONEJOB_STATUS_SOCKET: %w", err), "choose an unused path on a writable volume")
	}
	s.listeners = append(s.listeners, listener)
	s.socketPath = socketPath
	return s, nil
}

// Serve blocks until Close, even if a listener fails, and then returns http.ErrServerClosed.
func (s *Server) Serve(handler http.Handler) error {
	s.httpServer.Handler = limitBodyReadTime(handler)
	for _, listener := range s.listeners {
		go func() { _ = s.httpServer.Serve(listener) }() // a failed listener shows as a failed probe
	}
	<-s.closed
	return http.ErrServerClosed
}

// Close makes Serve return, once the pending responses are sent or timeout has expired. It does no disk I/O.
func (s *Server) Close(timeout time.Duration) {
	defer close(s.closed)
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	s.limiter.closeIdleConns()
	_ = s.httpServer.Shutdown(ctx) // the process's exit closes the remaining connections
}

// RemoveSocket removes the socket's file, if it has one.
func (s *Server) RemoveSocket() {
	if s.socketPath != "" && s.socketPath[0] != '@' {
		_ = os.Remove(s.socketPath) // the next start replaces a stale socket
	}
}

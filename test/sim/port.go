package sim

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"

	"golang.org/x/sys/unix"
)

// port is a server that can refuse connections for a while. The core's lock guards it.
type port struct {
	url, address string
	handler      http.Handler
	tls          *tls.Config // nil for plain HTTP
	// reservation is bound but never listens. It keeps the number from other programs during a refusal.
	reservation int
	server      *http.Server
	listener    net.Listener
	refusals    int
}

type connectionKey struct{}

func (c *core) listen(handler http.Handler, secure bool) (*port, error) {
	host := cmp.Or(c.options.Address, netip.MustParseAddr("127.0.0.1"))
	fd, number, err := reservePort(host)
	if err != nil {
		return nil, fmt.Errorf("reserving a port on %s: %w", host, err)
	}
	p := &port{address: fmt.Sprintf("%s:%d", host, number), handler: handler, reservation: fd}
	p.url = "http://" + p.address
	if secure {
		p.url = "https://" + p.address
		p.tls = &tls.Config{Certificates: []tls.Certificate{authority().certify(host)}}
	}
	c.ports = append(c.ports, p)
	return p, p.serve()
}

func reservePort(host netip.Addr) (fd, number int, err error) {
	if fd, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err != nil {
		return 0, 0, err
	}
	var bound unix.Sockaddr
	if err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err == nil {
		err = unix.Bind(fd, &unix.SockaddrInet4{Addr: host.As4()})
	}
	if err == nil {
		bound, err = unix.Getsockname(fd)
	}
	if err != nil {
		_ = unix.Close(fd)
		return 0, 0, err
	}
	return fd, bound.(*unix.SockaddrInet4).Port, nil
}

func (p *port) serve() error {
	listener, err := net.Listen("tcp4", p.address)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler:  p.handler,
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError), // killed clients are routine here
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connectionKey{}, conn)
		},
	}
	p.server, p.listener = server, listener
	if p.tls != nil {
		listener = tls.NewListener(listener, p.tls)
	}
	go func() { _ = server.Serve(listener) }() // returns only when stopped
	return nil
}

func (p *port) stop() {
	if p.server == nil {
		return
	}
	// A child between fork and exec shares the socket, so closing alone might leave it listening.
	if raw, err := p.listener.(*net.TCPListener).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RDWR) })
	}
	_ = p.listener.Close()
	_ = p.server.Close()
	p.server = nil
}

func (p *port) refuse() {
	p.refusals++
	p.stop()
}

func (p *port) accept() {
	if p.refusals--; p.refusals == 0 {
		if err := p.serve(); err != nil {
			panic(fmt.Sprintf("sim: listening again on a reserved port: %v", err))
		}
	}
}

func (p *port) close() {
	p.stop()
	_ = unix.Close(p.reservation)
}

func resetConnection(req *http.Request) {
	conn := req.Context().Value(connectionKey{}).(net.Conn)
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	_ = conn.(*net.TCPConn).SetLinger(0)
	_ = conn.Close()
}

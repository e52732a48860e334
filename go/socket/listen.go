package socket

import (
	"errors"
	"log/slog"
	"net"
	"sync"
	"syscall"
	"time"

	"mooncake_go/go/guest"
	"mooncake_go/go/object"
)

// MaxConnections is the most that one Server holds open; it refuses the rest.
const MaxConnections = 1 << 16

// Listen is net.Listen for sockets that forked children don't inherit.
func Listen(network, address string) (net.Listener, error) {
	inner, err := net.Listen(network, address)
	if err != nil {
		return nil, object.Errorf(object.Invalid, "%w", err)
	}
	l := &listener{Listener: inner}
	if l.fd, err = descriptor(inner.(syscall.Conn)); err != nil {
		return nil, errors.Join(err, inner.Close())
	}
	guest.Own(l.fd)
	return l, nil
}

type listener struct {
	net.Listener
	fd      int
	closing sync.Once
}

func (l *listener) Close() error {
	l.closing.Do(func() { guest.Disown(l.fd) })
	return l.Listener.Close()
}

func (l *listener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &accepted{Conn: inner}
	if c.fd, err = descriptor(inner.(syscall.Conn)); err != nil {
		return nil, errors.Join(err, inner.Close())
	}
	guest.Own(c.fd)
	return c, nil
}

type accepted struct {
	net.Conn
	fd      int
	closing sync.Once
}

func (c *accepted) Close() error {
	c.closing.Do(func() { guest.Disown(c.fd) })
	return c.Conn.Close()
}

// A Server runs a handler for each connection to one address.
type Server struct {
	listener net.Listener
	handlers guest.Group

	mu    sync.Mutex
	conns map[*Conn]struct{} // nil once closed
}

// Serve listens on a "tcp" or "unix" address. It closes each connection when
// its handler returns.
func Serve(network, address string, handle func(*Conn)) (*Server, error) {
	listener, err := Listen(network, address)
	if err != nil {
		return nil, err
	}
	s := &Server{listener: listener, conns: map[*Conn]struct{}{}}
	s.handlers.Go("accept", func() { s.accept(handle) })
	return s, nil
}

// Address is where the server listens, with the port that it was given.
func (s *Server) Address() string { return s.listener.Addr().String() }

func (s *Server) accept(handle func(*Conn)) {
	for {
		conn, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			slog.Warn("can't accept a connection", "address", s.Address(), "cause", err)
			time.Sleep(guest.PollInterval) // out of descriptors, most likely
			continue
		}
		inner := conn.(*accepted)
		c := newConn(inner.fd)
		if c.poll(inner.Conn.(pollable)) != nil || !s.track(c) {
			c.Close()
			continue
		}
		s.handlers.Go("a connection", func() {
			defer s.release(c)
			handle(c)
		})
	}
}

func (s *Server) track(c *Conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conns == nil || len(s.conns) >= MaxConnections {
		return false
	}
	s.conns[c] = struct{}{}
	return true
}

func (s *Server) release(c *Conn) {
	c.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
}

// Close closes every connection, and returns once their handlers have.
func (s *Server) Close() {
	_ = s.listener.Close()
	s.mu.Lock()
	conns := s.conns
	s.conns = nil
	s.mu.Unlock()
	for c := range conns {
		c.Close()
	}
	s.handlers.Wait()
}

// Package etcdtest runs a real etcd for a test.
package etcdtest

import (
	"net"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A Server is an etcd of one member, on loopback.
type Server struct {
	Address string // host:port
	Process *exec.Cmd
	program string
}

// Program returns the etcd that `make etcd` has built, or else the one on PATH.
func Program(t testing.TB) string {
	_, source, _, _ := runtime.Caller(0)
	program, err := exec.LookPath(filepath.Join(source, "../../../../.tools/etcd"))
	if err != nil {
		if program, err = exec.LookPath("etcd"); err != nil {
			t.Skip("there is no etcd: run `make etcd`")
		}
	}
	return program
}

// Start runs etcd until the test ends. With --cert-file among the flags, it speaks TLS.
func Start(t testing.TB, flags ...string) *Server {
	s := &Server{Address: freeAddress(t), program: Program(t)}
	s.start(t, flags)
	return s
}

// Replace kills the server, and starts an empty one at its address.
func (s *Server) Replace(t testing.TB) {
	require.NoError(t, s.Process.Process.Kill())
	_ = s.Process.Wait() // it has been killed
	s.start(t, nil)
}

func (s *Server) start(t testing.TB, flags []string) {
	scheme := "http://"
	if strings.Contains(strings.Join(flags, " "), "--cert-file") {
		scheme = "https://"
	}
	peer := "http://" + freeAddress(t)
	s.Process = exec.Command(s.program, append([]string{
		"--data-dir", t.TempDir(), "--unsafe-no-fsync", "--log-level", "fatal", "--election-timeout", "500",
		"--listen-client-urls", scheme + s.Address, "--advertise-client-urls", scheme + s.Address,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default=" + peer,
	}, flags...)...)
	s.Process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, s.Process.Start())
	process := s.Process
	t.Cleanup(func() {
		_ = process.Process.Kill()
		_ = process.Wait() // it has been killed
	})
	require.Eventually(t, func() bool {
		c, err := net.Dial("tcp", s.Address)
		return err == nil && c.Close() == nil
	}, time.Minute, 10*time.Millisecond, "etcd does not listen")
}

func freeAddress(t testing.TB) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	return l.Addr().String()
}

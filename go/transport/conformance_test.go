package transport_test

import (
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"mooncake_go/go/object"
	"mooncake_go/go/transport"
	"mooncake_go/go/transport/shm"
	"mooncake_go/go/transport/tcp"
	"mooncake_go/go/transport/transporttest"
	"mooncake_go/go/wire"
)

func TestTCPConforms(t *testing.T) {
	transporttest.Transport{Connect: func(t *testing.T, host transport.Host) (transport.Link, func()) {
		endpoint := wire.Endpoint{Network: "tcp", Address: "127.0.0.1:0", Node: 1}
		server, err := endpoint.Serve(func(c *wire.Conn) error { return tcp.Serve(host, c) })
		require.NoError(t, err)
		endpoint.Address = server.Address()
		return tcp.NewLink(wire.NewPool(endpoint)), server.Close
	}}.Conform(t)
}

func TestSharedMemoryConforms(t *testing.T) {
	transporttest.Transport{Connect: func(t *testing.T, host transport.Host) (transport.Link, func()) {
		var closed atomic.Bool
		id := object.NodeID(rand.Uint64())
		endpoint := wire.Endpoint{Network: "unix", Address: shm.SocketOf(id), Node: id}
		server, err := endpoint.Serve(func(c *wire.Conn) error { return shm.Serve(host, c, &closed) })
		require.NoError(t, err)
		return shm.NewLink(endpoint), func() { closed.Store(true); server.Close() }
	}}.Conform(t)
}

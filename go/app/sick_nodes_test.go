package app

import (
	"bytes"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"mooncake_go/go/client"
	"mooncake_go/go/master"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

// A fault is what happens to the bytes that some peers send to one client.
type fault struct {
	silent atomic.Bool
	slow   atomic.Bool
	broken atomic.Bool
}

const slowBytesPerSecond = 200 << 10

func (f *fault) relay(t *testing.T, target string) string {
	return newRelay(t, target, func(sent []byte) bool {
		for f.silent.Load() && t.Context().Err() == nil {
			time.Sleep(time.Millisecond)
		}
		if f.slow.Load() {
			time.Sleep(time.Duration(len(sent)) * time.Second / slowBytesPerSecond)
		}
		return !f.broken.Load()
	}).Addr().String()
}

// connectPast returns a client that reaches some nodes through a fault, while the master reaches them directly.
func connectPast(t *testing.T, m *master.Master, f *fault, nodes ...string) user {
	relays := map[string]string{}
	for _, node := range nodes {
		relays[node] = f.relay(t, node)
		require.Len(t, relays[node], len(node))
	}
	toMaster := newRelay(t, m.Address(), func(reply []byte) bool {
		for node, relay := range relays {
			copy(reply, bytes.ReplaceAll(reply, []byte(node), []byte(relay)))
		}
		return true
	})
	store, err := Open(nil, Settings{Master: toMaster.Addr().String(), Env: envFor("tcp")})
	require.NoError(t, err)
	t.Cleanup(store.Close)
	return user{store, t}
}

func startNodes(t *testing.T, m *master.Master, count int) (names []string) {
	for range count {
		names = append(names, connect(t, m, lending(64<<20)).Name())
	}
	return names
}

// metric returns a series of the client's, given as its name and its labels.
func (u user) metric(series string) (value float64) {
	text, err := u.Metrics()
	require.NoError(u.t, err)
	_, rest, found := strings.Cut(text, "\nmooncake_client_"+series+" ")
	require.True(u.t, found, "%s is not exported", series)
	_, err = fmt.Sscan(rest, &value)
	require.NoError(u.t, err)
	return value
}

func TestPutsAvoidNodesThatOnlyTheirClientCannotReach(t *testing.T) {
	t.Parallel()
	m, cut := startMaster(t), new(fault)
	nodes := startNodes(t, m, 8)
	u, observer := connectPast(t, m, cut, nodes[2:]...), connect(t, m, Settings{})
	cut.silent.Store(true)

	// These meet two of the six, and the client finds the others out by itself.
	require.NoError(t, put(u.Store, "first", []byte("x"), wire.PutOptions{Replicas: 3, Preferred: nodes[1:4]}))
	eventually(t, func() bool { return u.metric(`unreachable_nodes_total{tenant="default"}`) >= 2 })
	eventually(t, func() bool { return u.metric(`avoided_nodes{reason="unreachable"}`) == 6 })
	for i := range 50 {
		key := fmt.Sprint("key", i)
		require.NoError(t, put(u.Store, key, []byte("x"), wire.PutOptions{Replicas: 2}))
		require.ElementsMatch(t, nodes[:2], observer.holders(key))
	}

	cut.silent.Store(false)
	eventually(t, func() bool { return u.metric(`avoided_nodes{reason="unreachable"}`) == 0 })
	eventually(t, func() bool {
		require.NoError(t, put(u.Store, "healed", []byte("x"), wire.PutOptions{Upsert: true, Preferred: nodes[7:]}))
		return observer.holders("healed")[0] == nodes[7]
	})
}

func TestAPutTriesAsManyNodesAsFailIt(t *testing.T) {
	t.Parallel()
	m, refusing := startMaster(t), new(fault)
	nodes := startNodes(t, m, 8)
	u := connectPast(t, m, refusing, nodes[1:]...)
	refusing.broken.Store(true)
	require.NoError(t, put(u.Store, "key", []byte("x"), wire.PutOptions{Preferred: nodes[1:]}))
	require.Equal(t, nodes[:1], connect(t, m, Settings{}).holders("key"))
}

func TestReadsAndPutsLeaveANodeThatIsSlowButNeverSilent(t *testing.T) {
	t.Parallel()
	m, link := startMaster(t), new(fault)
	nodes := startNodes(t, m, 2)
	u, direct := connectPast(t, m, link, nodes[0]), connect(t, m, Settings{})
	value := bytes.Repeat([]byte("v"), 1<<20)
	gets := make([]client.Get, 48) // minutes, from the slow node
	for i := range gets {
		gets[i] = client.Get{Key: fmt.Sprint("key", i), Into: object.Buffers{make([]byte, len(value))}}
		require.NoError(t, put(direct.Store, gets[i].Key, value, wire.PutOptions{Replicas: 2}))
	}
	require.NoError(t, put(direct.Store, "only", value[:1000], wire.PutOptions{Preferred: nodes[:1]}))

	link.slow.Store(true)
	require.NoError(t, u.Get(nil, gets, client.GetOptions{}))
	for _, g := range gets {
		require.NoError(t, g.Err)
		require.True(t, bytes.Equal(value, g.Into[0]))
	}
	eventually(t, func() bool { return u.metric(`slow_nodes_total{tenant="default"}`) > 0 }) // it may take a probe

	onlyItIsAvoided := func() bool { // until the penalty ends, and unless both have seemed slow
		return u.metric(`avoided_nodes{reason="slow"}`) == 1 && u.metric(`slow_nodes_total{tenant="default"}`) == 1
	}
	for i := range 20 {
		key, avoided := fmt.Sprint("new", i), onlyItIsAvoided()
		u.put(key, []byte("x"))
		if avoided && onlyItIsAvoided() {
			require.Equal(t, nodes[1:], direct.holders(key))
		}
	}
	require.True(t, u.reads("only", value[:1000]), "a slow node is better than none")
}

func TestManySmallDelaysMakeANodeSlow(t *testing.T) {
	t.Parallel()
	m, link := startMaster(t), new(fault)
	nodes := startNodes(t, m, 2)
	u, value := connectPast(t, m, link, nodes[0]), make([]byte, slowBytesPerSecond/2)
	require.NoError(t, put(u.Store, "key", value, wire.PutOptions{Preferred: nodes[:1]}))
	link.slow.Store(true)
	eventually(t, func() bool {
		require.True(t, u.reads("key", value))
		return u.metric(`avoided_nodes{reason="slow"}`) == 1
	})
}

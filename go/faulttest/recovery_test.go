package faulttest

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"mooncake_go/go/app"
	"mooncake_go/go/client"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

// A shelf is objects on one node, each with bytes that its key tells.
type shelf struct {
	*cluster
	store *app.Store
	node  *process
}

func (c *cluster) shelfOn(node *process) shelf { return shelf{c, c.connect("shelf"), node} }

func bytesOf(key string) []byte { return slices.Repeat([]byte(key+"|"), 500) }

// place writes an object that outranks the load's.
func (s shelf) place(key string, value []byte) {
	eventually(s.t, s.node.name+" has "+key, func() bool {
		return putOn(s.store, s.node, key, value, wire.PutOptions{Priority: 1})
	})
}

func (s shelf) fill(prefix string, count int) (keys []string) {
	for i := range count {
		keys = append(keys, fmt.Sprint(prefix, i))
		s.place(keys[i], bytesOf(keys[i]))
	}
	return keys
}

// readable returns those of keys that can be read. Wrong bytes fail the test.
func (s shelf) readable(keys ...string) (found []string) {
	for _, key := range keys {
		want := bytesOf(key)
		gets := []client.Get{{Key: key, Into: object.Buffers{make([]byte, len(want))}}}
		if errors.Join(s.store.Get(nil, gets, client.GetOptions{}), gets[0].Err) == nil {
			require.Equal(s.t, want, gets[0].Into[0][:gets[0].Length], "key %q", key)
			found = append(found, key)
		}
	}
	return found
}

func (s shelf) awaitAll(keys []string) {
	s.t.Helper()
	eventually(s.t, "every key is back", func() bool { return len(s.readable(keys...)) == len(keys) })
}

func (s shelf) awaitAbsent(key string) {
	eventually(s.t, "the master has given the node up", func() bool {
		_, err := s.store.Stat(nil, key)
		return errors.Is(err, object.NotFound)
	})
}

func (s shelf) awaitSSD(keys []string) {
	for _, key := range keys {
		eventually(s.t, key+" is on the SSD", func() bool {
			stat, _ := s.store.Stat(nil, key) // without an object it has no replicas
			return slices.ContainsFunc(stat.Replicas, func(r wire.ReplicaStat) bool { return r.Tier == "ssd" })
		})
	}
}

func TestANodeRejoinsWithoutWhatWasRemoved(t *testing.T) {
	t.Parallel()
	c := startCluster(t, bare, os.Args[0], lateExpiry)
	s := c.shelfOn(c.nodes[0])
	other := shelf{c, c.connect("other"), s.node}
	for name, leave := range map[string]func() (rejoin func()){
		"frozen":  s.node.freeze,
		"cut off": func() func() { return s.node.host.cut(c.leader().host) }, // clients still reach it
	} {
		keys, cleared := s.fill(name, 20), other.fill(name, 20)
		s.awaitSSD(keys)
		removed, replaced, kept := keys[0], keys[1], keys[2:]
		rejoin := leave()
		s.awaitAbsent(removed)
		_, err := s.store.Remove(nil, []string{removed}, true)
		require.NoError(t, err)
		shelf{c, s.store, c.nodes[2]}.place(replaced, []byte("new"))
		_, err = other.store.RemoveAll(nil)
		require.NoError(t, err)
		c.nodes[2].stop() // with the new value, so that only a tombstone keeps the old one away
		c.nodes[2].start()

		rejoin()
		c.settle()
		s.awaitAll(kept)
		require.Empty(t, s.readable(removed, replaced), name)
		require.Empty(t, other.readable(cleared...), name)
	}
}

func TestANewMasterLearnsHintsGroupsPinsAndTokens(t *testing.T) {
	t.Parallel()
	c := startCluster(t, bare, os.Args[0], noExpiry)
	s := c.shelfOn(c.nodes[0])
	hints := object.Hints{SessionID: "chat", RetentionPriority: -7}
	options := wire.PutOptions{
		Replicas: 1, Preferred: []string{s.node.segment()},
		SessionID: hints.SessionID, Priority: hints.RetentionPriority, HardPin: true, SoftPin: wire.EnableSoftPin,
	}
	puts := []client.Put{{
		Key: "key", Value: object.Buffers{bytesOf("key")}, Group: "layers", Tokens: object.TokensIn(512, 1),
	}}
	require.NoError(t, s.store.Put(nil, puts, client.PutOptions{PutOptions: options, Grouped: true, Counted: true}))
	require.NoError(t, puts[0].Err)
	s.awaitSSD([]string{"key"})

	// At first the node's memory tells, and then its SSD alone.
	for _, victims := range [][]*process{{c.leader()}, {c.leader(), s.node}} {
		restart(victims...)
		c.settle()
		s.awaitAll([]string{"key"})
		stat, err := s.store.Stat(nil, "key")
		require.NoError(t, err)
		stat.Replicas = nil
		require.Equal(t, wire.Stat{
			Size: 2000, Hints: hints, Group: "layers", Tokens: 512, HardPinned: true, SoftPinned: true,
		}, stat)
		pool, err := s.store.CacheStats(nil)
		require.NoError(t, err)
		require.EqualValues(t, 512, pool.PoolTokens)
	}
}

func TestSIGTERMLetsANodeFinishItsOffloads(t *testing.T) {
	t.Parallel()
	c := startCluster(t, bare, os.Args[0], noExpiry)
	s := c.shelfOn(c.nodes[0])
	for round := range 2 {
		keys := s.fill(fmt.Sprint(round, "-"), 50)
		c.awaitOrders(s.node)
		s.node.stop() // well within the second for which a bucket stays open
		s.node.start()
		c.settle()
		s.awaitAll(keys)
	}
}

func TestAnSSDIsServedWhileItsLastNodeSeemsAlive(t *testing.T) {
	t.Parallel()
	c := startCluster(t, bare, os.Args[0], noExpiry)
	s := c.shelfOn(c.nodes[0])
	keys := s.fill("key", 20)
	s.awaitSSD(keys)
	s.node.host.mute(c.leader().host) // so that the master never hears of its death
	s.node.kill()
	s.node.host = c.newHost()
	s.node.args = append(s.node.args, "--host="+s.node.segment())
	s.node.start()
	s.awaitAll(keys)
}

func TestAThawedLeaderDoesNoHarm(t *testing.T) {
	t.Parallel()
	c := startCluster(t, replicated, os.Args[0], lateExpiry)
	c.startLoad(os.Args[0])
	s, first := c.shelfOn(c.nodes[0]), c.leader()
	second := c.masters[1-slices.Index(c.masters, first)]
	keys := s.fill("key", 20)
	s.awaitSSD(keys)

	// The holder is frozen too, so that it wakes with a link to a master that has been replaced.
	thaws := []func(){first.freeze(), s.node.freeze()}
	eventually(t, "the standby leads", second.leads)
	eventually(t, "it takes a removal", func() bool {
		outcomes, err := s.store.Remove(nil, keys[:1], true)
		return err == nil && (outcomes[0] == nil || errors.Is(outcomes[0], object.NotFound))
	})
	for _, thaw := range thaws {
		thaw()
	}
	eventually(t, "the old leader stands by", func() bool { return strings.Contains(first.log(), "stands by") })
	unharmed := func() {
		c.settle()
		s.awaitAll(keys[1:])
		require.Empty(t, s.readable(keys[0]))
	}
	unharmed()
	second.stop() // so that the first leads again
	unharmed()
	require.NoError(t, check(c.finish()))
}

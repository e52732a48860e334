package faulttest

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"mooncake_go/go/app"
	"mooncake_go/go/app/config"
	"mooncake_go/go/client"
	"mooncake_go/go/protocol/etcd/etcdtest"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
	"mooncake_go/go/storage/pagefile/pagetest"
)

const (
	token      = "faulttest"
	masterPort = ":50051"
	nodePort   = ":50052"
	httpPort   = ":9003"
	etcdPort   = ":2379"

	// noExpiry keeps a busy machine from costing a node its place.
	noExpiry = "--client_ttl=3600"
	// lateExpiry outlasts such stalls, for a test that freezes a node or cuts it off.
	lateExpiry = "--client_ttl=6"
)

// A mode is how a cluster's master keeps its state.
type mode struct {
	name                    string
	snapshots, etcd, shared bool
	// lasting gives the last two nodes a --memory_path.
	lasting bool
}

var (
	bare       = mode{name: "bare"}
	replicated = mode{name: "etcd", etcd: true}
)

func (m mode) forgets() bool { return !m.snapshots && !m.etcd }

// A cluster has three nodes, each on a host of its own. The first two have an SSD.
type cluster struct {
	*network
	mode
	dir     string
	address string // what clients and nodes are given for the master

	masters, nodes, clients []*process
	arbiter                 *process // etcd, if there is one
	// auditor is the test's own client.
	auditor *caller
}

// startCluster returns a cluster that serves, with no load on it.
func startCluster(t *testing.T, m mode, program string, masterFlags ...string) *cluster {
	c := &cluster{network: newNetwork(t), mode: m, dir: t.ArtifactDir()}
	c.startMasters(program, masterFlags)
	for i := range 3 {
		h := c.newHost()
		args := []string{"--master_server_address=" + c.address, "--host=" + h.ip + nodePort, "--global_segment_size=2MB"}
		if i > 0 && m.lasting { // Cleanups run in reverse, so the directory is made before the process.
			args = append(args, "--memory_path="+pagetest.MemoryDir(t))
		}
		node := c.newProcess("node", i, h, program, args...)
		if i < 2 {
			node.args = append(node.args, "--ssd_path="+filepath.Join(c.dir, node.name))
			node.env = append(node.env,
				"MOONCAKE_OFFLOAD_TOTAL_SIZE_LIMIT_BYTES=32MB", "MOONCAKE_OFFLOAD_BUCKET_SIZE_LIMIT_BYTES=1MB")
		}
		node.start()
		c.nodes = append(c.nodes, node)
	}
	eventually(t, "a master answers", func() bool {
		var err error
		c.auditor, err = newCaller(c.address, c.historyOf("auditor"), rand.New(rand.NewPCG(*seed, 0)))
		return err == nil
	})
	t.Cleanup(c.auditor.Close)
	c.settle()
	return c
}

func (c *cluster) startMasters(program string, flags []string) {
	flags = append([]string{"--client_ttl=2", "--default_kv_lease_ttl=20ms", "--promotion_on_hit"}, flags...)
	if c.shared {
		flags = append(flags, "--root_fs_dir="+c.dir, "--quota_bytes=8MB")
	}
	count := 1
	if c.snapshots {
		flags = append(flags, "--enable_snapshot", "--enable_snapshot_restore", "--snapshot_interval_seconds=2")
	}
	if c.etcd {
		c.startEtcd()
		count, flags = 2, append(flags, "--enable_ha", "--etcd_endpoints="+c.address)
	}
	for i := range count {
		master := c.newProcess("master", i, c.newHost(), program, flags...)
		if c.snapshots {
			master.env = append(master.env, "MOONCAKE_SNAPSHOT_LOCAL_PATH="+filepath.Join(c.dir, master.name))
		}
		master.start()
		c.masters, c.address = append(c.masters, master), cmp.Or(c.address, master.host.ip+masterPort)
	}
}

func (c *cluster) startEtcd() {
	h := c.newHost()
	url := "http://" + h.ip + etcdPort
	c.address = "etcd://" + h.ip + etcdPort
	c.arbiter = c.newProcess("etcd", 0, h, etcdtest.Program(c.t),
		"--data-dir="+filepath.Join(c.dir, "etcd"), "--unsafe-no-fsync",
		"--log-level=error", "--listen-client-urls="+url, "--advertise-client-urls="+url)
	c.arbiter.start()
}

// leader returns the master that serves.
func (c *cluster) leader() *process {
	at := 0
	eventually(c.t, "a master leads", func() bool {
		at = slices.IndexFunc(c.masters, (*process).leads)
		return at >= 0
	})
	return c.masters[at]
}

func (p *process) leads() bool {
	_, role, _ := request(p.t, p.host.ip+httpPort, "GET /role", "") // it may be starting
	return role == "leader"
}

// startLoad starts a client beside each node, and one on a host without any.
func (c *cluster) startLoad(program string, env ...string) {
	for i, h := range append(hostsOf(c.nodes), c.newHost()) {
		p := c.newProcess("client", i, h, program)
		p.args = []string{c.address, c.historyOf(p.name), strconv.FormatUint(*seed<<8|uint64(i), 10)}
		p.env = append(p.env, env...)
		p.start()
		c.clients = append(c.clients, p)
	}
	c.settle()
}

func (c *cluster) newProcess(role string, number int, h *host, program string, args ...string) *process {
	name := role + strconv.Itoa(number)
	p := &process{
		t: c.t, name: name, role: role, host: h, program: program, args: args,
		env: []string{"MOONCAKE_GO_TOKEN=" + token}, logPath: filepath.Join(c.dir, name+".log"),
	}
	c.t.Cleanup(func() {
		if p.running != nil {
			p.kill()
		}
	})
	return p
}

// segment is a node's name in the cluster.
func (p *process) segment() string { return p.host.ip + nodePort }

func hostsOf(processes []*process) (hosts []*host) {
	for _, p := range processes {
		hosts = append(hosts, p.host)
	}
	return hosts
}

func (c *cluster) historyOf(name string) string { return filepath.Join(c.dir, name+historySuffix) }

// connect returns a client of the test's, whose calls are no part of the history.
func (c *cluster) connect(tenant string) *app.Store {
	var s *app.Store
	var err error
	eventually(c.t, "a master answers", func() bool {
		s, err = app.Open(nil, app.Settings{Master: c.address, Tenant: tenant, Token: token, Env: quiet})
		return !errors.Is(err, object.Unreachable) && !errors.Is(err, object.Timeout)
	})
	require.NoError(c.t, err)
	c.t.Cleanup(s.Close)
	return s
}

var quiet = config.Env{"MOONCAKE_GO_LOG": "error"}

// settle waits until the cluster is whole: every node takes a write and has
// heard of every removal, and every client reads again.
func (c *cluster) settle() {
	c.t.Helper()
	for _, node := range c.nodes {
		eventually(c.t, node.name+" serves", func() bool { return c.probe(node) })
	}
	for _, p := range c.clients {
		path := c.historyOf(p.name)
		var from int64
		if file, err := os.Stat(path); err == nil {
			from = file.Size()
		}
		eventually(c.t, p.name+" has a hit", func() bool {
			events, _ := readEvents(path, from) // it may not have begun
			return slices.ContainsFunc(events, func(e event) bool { return e.Kind == get && e.OK })
		})
	}
}

// probe writes to a node, and removes that again. A node carries out removals
// in order, so the earlier ones are then done too.
func (c *cluster) probe(node *process) bool {
	s := c.auditor.stores[0]
	there := putOn(s, node, "probe", []byte("x"), wire.PutOptions{})
	outcomes, err := s.Remove(nil, []string{"probe"}, true)
	return there && errors.Join(err, outcomes[0]) == nil
}

// awaitOrders waits until a node has carried out the master's orders so far. A probe that returns
// sooner than wire.KeepLocations was acknowledged, and has not just outwaited a silent node.
func (c *cluster) awaitOrders(node *process) {
	c.t.Helper()
	eventually(c.t, node.name+" has had its orders", func() bool {
		start := time.Now()
		return c.probe(node) && time.Since(start) < wire.KeepLocations
	})
}

// putOn upserts a key, and reports whether it went to node: one that is full or away is passed over.
func putOn(s *app.Store, node *process, key string, value []byte, options wire.PutOptions) bool {
	options.Upsert, options.Replicas, options.Preferred = true, 1, []string{node.segment()}
	puts := []client.Put{{Key: key, Value: object.Buffers{value}}}
	err := errors.Join(s.Put(nil, puts, client.PutOptions{PutOptions: options}), puts[0].Err)
	stat, _ := s.Stat(nil, key) // without an object it has no replicas
	return err == nil && slices.Contains(stat.Replicas, wire.ReplicaStat{Tier: "memory", Node: node.segment()})
}

// finish ends the load, and returns all that the clients did.
func (c *cluster) finish() []event {
	for _, p := range c.clients {
		p.stop()
	}
	c.auditor.readAll()
	return c.history()
}

// history returns what the clients have done so far.
func (c *cluster) history() []event {
	until := now() // a later read's write may be in a file that has been read by then
	paths, err := filepath.Glob(c.historyOf("*"))
	require.NoError(c.t, err)
	var history []event
	for _, path := range paths {
		events, err := readEvents(path, 0)
		require.NoError(c.t, err)
		lateRead := func(e event) bool { return e.Kind == get && e.Return > until }
		history = append(history, slices.DeleteFunc(events, lateRead)...)
	}
	return history
}

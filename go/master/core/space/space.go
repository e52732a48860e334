// Package space accounts for memory node by node, chooses the nodes of a write,
// and evicts to make room on them.
//
// Room belongs to a node, so a write chooses its node first and then takes
// victims from that node alone. The ranking of victims is still the cluster's:
// the node chosen is the one with the coldest object, and the watermark evicts
// the coldest wherever it is.
package space

import (
	"math"
	"math/rand/v2"

	"mooncake_go/go/internal/slab"
	"mooncake_go/go/master/core/cluster"
	"mooncake_go/go/master/core/keys"
	"mooncake_go/go/master/core/retention"
	"mooncake_go/go/master/core/work"
	"mooncake_go/go/protocol/object"
)

// Config is the policy of placement and eviction.
type Config struct {
	// Watermark is the share of memory above which puts evict ahead of need.
	Watermark       float64
	Placement       Placement
	EvictionPolicy  string
	EvictSoftPinned bool
	// SharedQuota bounds the shared filesystem's files. 0 leaves it to the size of the filesystem.
	SharedQuota uint64
	Refusals
}

// Refusals say where a write that finds no room is refused, and evicts nothing.
type Refusals struct {
	NoEviction      bool // from memory
	NoQuotaEviction bool // of a tenant's objects, for the sake of its quota
	NoFileEviction  bool // from the shared filesystem
}

// Disks is what eviction needs of the mover.
type Disks interface {
	// Save starts any copy to disk that an evicted replica needs, and reports
	// whether its memory must wait. If so, CopyEnded follows.
	Save(s *work.Step, id slab.ID, r *keys.Replica) (wait bool)
	// Stalled reports whether a node's copies to disk have stopped making progress.
	Stalled(now work.Instant, node cluster.Slot) bool
}

// A Space is the pool's memory, and the shared filesystem's quota.
type Space struct {
	config Config
	nodes  *cluster.Cluster
	index  *keys.Index
	disks  Disks
	random *rand.Rand

	pool      load   // of the live nodes
	onNodes   []load // by slot; zero for a node that has left
	ofTenants []load // by ID

	ssdFullUntil []work.Instant // by slot, of the SSDs that evict nothing

	policy retention.Policy
	ranks  slab.Pool[ranked]
	timers timers
	files  sharedFiles

	away         away
	readmittedAt work.Instant

	indexLimit uint64
	totals     Totals

	// Scratch space, so that a put allocates nothing here.
	chosen []*cluster.Node
	slots  []cluster.Slot
}

// New returns an empty pool, which watches the index. UseDisks must follow.
func New(config Config, nodes *cluster.Cluster, index *keys.Index, random *rand.Rand) (*Space, error) {
	policy, err := retention.New(config.EvictionPolicy)
	if err != nil {
		return nil, err
	}
	sp := &Space{config: config, nodes: nodes, index: index, random: random, policy: policy}
	sp.files.order, err = retention.New("lru")
	index.Watch(sp)
	return sp, err
}

// UseDisks gives the pool its mover, which is made after it.
func (sp *Space) UseDisks(disks Disks) { sp.disks = disks }

// Policy returns what the eviction policy has learned, for snapshots.
func (sp *Space) Policy() retention.Memory { return sp.policy }

// Standing returns the place in the policy of an object in memory.
func (sp *Space) Standing(id slab.ID) retention.Standing { return sp.policy.Standing(sp.rankOf(id)) }

// NodeJoined follows cluster.Join.
func (sp *Space) NodeJoined(n *cluster.Node) {
	for int(n.Slot) >= len(sp.onNodes) {
		sp.onNodes, sp.ssdFullUntil = append(sp.onNodes, load{}), append(sp.ssdFullUntil, 0)
	}
	sp.ssdFullUntil[n.Slot] = 0
	sp.policy.Resize(sp.nodes.Capacity())
}

// NodeLeft follows cluster.Leave. The node's share leaves the pool at once, and
// its tenants' loads as its replicas are swept.
func (sp *Space) NodeLeft(n *cluster.Node) {
	for kind, bytes := range sp.onNodes[n.Slot] {
		sp.pool[kind] -= bytes
	}
	sp.onNodes[n.Slot] = load{}
	sp.away.expected = int(sp.index.HeldOn(n.Slot)[object.Memory].Objects)
	sp.policy.Resize(sp.nodes.Capacity())
}

// ReplicaAdded implements keys.Watcher.
func (sp *Space) ReplicaAdded(s *work.Step, id slab.ID, r *keys.Replica) {
	e := sp.index.At(id)
	switch r.Tier {
	case object.DFS:
		sp.files.add(id, sp.itemOf(id, r.Node), e.Size)
	case keys.Incoming:
		sp.charge(sp.nodes.At(r.Node), e.Tenant, reserved, e.Footprint())
	case object.Memory:
		sp.charge(sp.nodes.At(r.Node), e.Tenant, sp.kindOf(id, r), e.Footprint())
		switch state := sp.stateOf(id); {
		case state == untracked:
			sp.admit(s.Now, id, sp.nodes.At(r.Node))
		case state == candidate && sp.othersAreAway(e, r):
			sp.handOver(s.Now, id, r.Node)
		default:
			sp.policy.AddReplica(sp.rankOf(id), r.Node, e.Footprint())
		}
	}
}

// ReplicaRemoved implements keys.Watcher.
func (sp *Space) ReplicaRemoved(s *work.Step, id slab.ID, r keys.Replica) {
	e := sp.index.At(id)
	switch r.Tier {
	case object.DFS:
		sp.files.remove(id, e.Size)
	case keys.Incoming:
		sp.charge(sp.nodes.At(r.Node), e.Tenant, reserved, -e.Footprint())
	case object.Memory:
		sp.charge(sp.nodes.At(r.Node), e.Tenant, sp.kindOf(id, &r), -e.Footprint())
		if e.InMemory() {
			sp.policy.RemoveReplica(sp.rankOf(id), r.Node)
			return
		}
		sp.setState(id, untracked, 0)
		switch {
		case r.Flags&keys.Leaving != 0:
			sp.policy.Evict(sp.rankOf(id))
		case sp.nodes.At(r.Node).Away():
			sp.away.add(s.Now, e.Version(), sp.policy.Withdraw(sp.rankOf(id)))
		default:
			sp.policy.Forget(sp.rankOf(id))
		}
		sp.freeRank(id)
	}
}

// LeaseRevoked implements keys.Watcher.
func (sp *Space) LeaseRevoked(s *work.Step, id slab.ID) {
	if sp.stateOf(id) == parked {
		sp.requeue(s.Now, id)
	}
}

func (sp *Space) itemOf(id slab.ID, node cluster.Slot) retention.Item {
	e := sp.index.At(id)
	return retention.Item{
		Hash: sp.index.Hash(id), Size: e.Footprint(), Tenant: e.Tenant, Node: node, Class: object.ClassOf(e.Priority),
	}
}

// Heat is higher for an object in memory that is more worth keeping, and highest for a pinned one.
func (sp *Space) Heat(id slab.ID) uint64 {
	if st := sp.stateOf(id); st == softPinned || st == hardPinned {
		return math.MaxUint64
	}
	return sp.policy.Heat(sp.rankOf(id))
}

// Use counts a read of an object, from any tier.
func (sp *Space) Use(id slab.ID) {
	if sp.index.At(id).InMemory() {
		sp.policy.Use(sp.rankOf(id))
	} else {
		sp.index.TouchOnDisk(id)
	}
	if sp.files.used > 0 && sp.index.ReplicaOn(sp.index.At(id), cluster.SharedSlot, object.DFS) != nil {
		sp.files.order.Use(id)
	}
}

// Demote puts an object first in line for eviction from memory.
func (sp *Space) Demote(id slab.ID) {
	if sp.index.At(id).InMemory() {
		sp.policy.Demote(sp.rankOf(id))
	}
}

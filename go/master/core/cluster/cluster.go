// Package cluster knows the nodes: which are alive, which take writes, and what
// each has yet to be told. It knows nothing of objects.
package cluster

import (
	"iter"
	"math/rand/v2"

	"mooncake_go/go/master/core/work"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

// A Slot is a small number for a node, which indexes the other parts' tables.
// It is reused once the node has left and its replicas have been swept.
type Slot = uint16

// SharedSlot is the slot of the stand-in node that holds every file of the
// shared filesystem. It never leaves, so files outlive whoever wrote them.
const SharedSlot Slot = 1

// A Cluster is the set of nodes.
type Cluster struct {
	sharedDir  string
	random     *rand.Rand
	nodes      []*Node // by slot; nil if free
	writable   []*Node // in no order
	keeper     *Node
	sharedID   uint64
	woken      []*Node
	membership uint64
	capacity   uint64
}

// New returns a cluster with no nodes. sharedDir is empty without a shared filesystem.
func New(sharedDir string, random *rand.Rand) *Cluster {
	c := &Cluster{sharedDir: sharedDir, random: random, membership: random.Uint64()}
	c.nodes = []*Node{nil, SharedSlot: {Slot: SharedSlot, alive: true, outbox: outbox{closed: true}}}
	return c
}

// Join adds a node. It takes no writes until it has listed its memory.
func (c *Cluster) Join(now work.Instant, join *wire.Join, capabilities []string) (*Node, error) {
	if err := object.CheckLabel("segment name", join.Member.Name); err != nil {
		return nil, err
	}
	if join.Member.ID == 0 || join.Capacity == 0 {
		return nil, wire.Malformed("it offers no node, or no memory")
	}
	slot := int(SharedSlot) + 1
	for slot < len(c.nodes) && c.nodes[slot] != nil {
		slot++
	}
	if slot > int(SharedSlot)+object.MaxNodes {
		return nil, object.OverLimit("the number of nodes", object.MaxNodes+1, "MaxNodes", object.MaxNodes)
	}
	if slot == len(c.nodes) {
		c.nodes = append(c.nodes, nil)
	}
	n := &Node{
		Member: join.Member, Slot: Slot(slot), Capacity: join.Capacity, Synced: join.Synced, Key: join.Key,
		Release: join.Release, Lasting: join.Lasting, cluster: c, capabilities: capabilities, alive: true, heardAt: now,
	}
	c.nodes[slot] = n
	c.capacity += n.Capacity
	c.membership++
	return n, nil
}

// Leave takes a live node out of service. wiped says that it has erased every stamp.
func (c *Cluster) Leave(n *Node, wiped bool) {
	n.alive, n.wiped, n.droppedInInventory = false, wiped, nil
	c.capacity -= n.Capacity
	c.membership++
	n.updateWritable()
	n.close()
	c.AppointKeeper()
}

// FreeSlot forgets a node that has left, and of which no replica is left.
func (c *Cluster) FreeSlot(n *Node) { c.nodes[n.Slot] = nil }

// At returns the node in a slot.
func (c *Cluster) At(slot Slot) *Node { return c.nodes[slot] }

// All yields the live nodes, and those that have left and are not yet swept.
func (c *Cluster) All(yield func(*Node) bool) {
	for _, n := range c.nodes[SharedSlot+1:] {
		if n != nil && !yield(n) {
			return
		}
	}
}

// Live yields the live nodes, in the order of their slots.
func (c *Cluster) Live(yield func(*Node) bool) {
	for _, n := range c.nodes[SharedSlot+1:] {
		if n != nil && n.alive && !yield(n) {
			return
		}
	}
}

// Writable returns the nodes that take writes. The caller must not keep or change the slice.
func (c *Cluster) Writable() []*Node { return c.writable }

// Shuffled yields the writable nodes in random order. It costs only as many as are taken.
func (c *Cluster) Shuffled() iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		nodes := c.writable
		for i := range nodes {
			j := i + c.random.IntN(len(nodes)-i)
			nodes[i], nodes[j] = nodes[j], nodes[i]
			if !yield(nodes[i]) {
				return
			}
		}
	}
}

// WithID returns the live node that has an ID, or nil.
func (c *Cluster) WithID(id object.NodeID) *Node {
	for n := range c.Live {
		if n.Member.ID == id {
			return n
		}
	}
	return nil
}

// Named returns the live node of a segment.
func (c *Cluster) Named(segment string) (*Node, error) {
	for n := range c.Live {
		if n.Member.Name == segment {
			return n, nil
		}
	}
	return nil, object.Errorf(object.NoSegment, "there is no segment %q", segment)
}

// Capacity is the memory of the live nodes.
func (c *Cluster) Capacity() uint64 { return c.capacity }

// Membership changes whenever Members does.
func (c *Cluster) Membership() uint64 { return c.membership }

// Members lists the live nodes.
func (c *Cluster) Members() wire.Members {
	members := wire.Members{Membership: c.membership, SharedDir: c.sharedDir, SharedID: c.sharedID}
	for n := range c.Live {
		members.Nodes = append(members.Nodes, n.Member)
	}
	return members
}

// TakeWoken returns the nodes that have been given something to send, or have
// left, since the last call. The slice is valid until the next command.
func (c *Cluster) TakeWoken() []*Node {
	woken := c.woken
	c.woken = woken[:0]
	for _, n := range woken {
		n.woken = false
	}
	return woken
}

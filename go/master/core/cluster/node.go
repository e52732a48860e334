package cluster

import (
	"slices"

	"mooncake_go/go/master/core/work"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

// A Node is one stay of a node in the cluster. If it comes back it is another
// Node. The exported fields never change.
type Node struct {
	Member   wire.Member
	Slot     Slot
	Capacity uint64
	Release  string
	// Synced is the version up to which it had been told of every removal, as it joined.
	Synced object.Version
	// Lasting says that its memory outlives it.
	Lasting bool
	// Key is empty if its release refuses tenants' tokens.
	Key wire.NodeKey

	outbox
	cluster      *Cluster
	capabilities []string
	status       wire.NodeStatus
	heardAt      work.Instant
	wear         wear

	alive         bool
	wiped         bool // it erased every stamp before it left
	inventoryDone bool
	takesWrites   bool
	draining      bool
	writable      bool
	woken         bool // among Cluster.woken

	droppedInInventory map[object.Version]struct{}
}

// Alive reports whether the node has yet to leave.
func (n *Node) Alive() bool { return n.alive }

// Away reports whether the node has left, and may come back with its memory.
func (n *Node) Away() bool { return !n.alive && !n.wiped }

// Writable reports whether the node takes new objects.
func (n *Node) Writable() bool { return n.writable }

// Draining reports whether the node is being emptied, or has been.
func (n *Node) Draining() bool { return n.draining }

// MemoryListed reports whether the inventory has got past the node's memory.
func (n *Node) MemoryListed() bool { return n.takesWrites }

// InventoryDone reports whether the node has listed all that it held when it joined.
func (n *Node) InventoryDone() bool { return n.inventoryDone }

// Can reports whether the node named a capability in its handshake.
func (n *Node) Can(capability string) bool { return slices.Contains(n.capabilities, capability) }

// Status returns the node's latest status, which the caller must not change.
func (n *Node) Status() *wire.NodeStatus { return &n.status }

// HeardAt is when the node last reported.
func (n *Node) HeardAt() work.Instant { return n.heardAt }

// SetStatus records a report's status.
func (n *Node) SetStatus(now work.Instant, status wire.NodeStatus) {
	n.heardAt, n.status = now, status
	n.wear.note(now, status.SSDWritten)
	if c := n.cluster; n.alive && c.sharedID == 0 && status.SharedCapacity > 0 {
		c.setSharedID(status.SharedID)
	}
	n.updateWritable()
}

// SetDraining stops or resumes writes to the node.
func (n *Node) SetDraining(draining bool) {
	n.draining = draining
	n.updateWritable()
}

// OpenToWrites lets the node be written, though its SSD is still being listed.
func (n *Node) OpenToWrites() {
	n.takesWrites = true
	n.updateWritable()
}

// EndInventory follows the last of the node's inventory.
func (n *Node) EndInventory() {
	if n.alive && !n.inventoryDone {
		n.inventoryDone, n.droppedInInventory = true, nil
		n.OpenToWrites()
		n.wake() // it waits to hear that it is synced
	}
}

// DroppedInInventory reports whether the node was told to drop a version that it
// had in memory, or was fetching. An inventory lists the SSD last, and may still
// name the copy there, which that Drop erases too.
func (n *Node) DroppedInInventory(version object.Version) bool {
	_, dropped := n.droppedInInventory[version]
	return dropped
}

func (n *Node) updateWritable() {
	c, writable := n.cluster, n.alive && n.takesWrites && !n.draining && !n.status.Retiring
	if writable && !n.writable {
		c.writable = append(c.writable, n)
	} else if !writable && n.writable {
		c.writable = slices.DeleteFunc(c.writable, func(other *Node) bool { return other == n })
	}
	n.writable = writable
}

func (n *Node) wake() {
	if !n.woken {
		n.woken = true
		n.cluster.woken = append(n.cluster.woken, n)
	}
}

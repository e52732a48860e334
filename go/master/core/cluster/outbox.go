package cluster

import (
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

// maxUnaskedErasures is how many evictions in a row a node is not asked to acknowledge. Asking after
// each put into a full pool would wake a thread on the node and another here, for an answer that nobody awaits.
const maxUnaskedErasures = 1024

// An outbox is what a node has yet to be told.
type outbox struct {
	commands []wire.Command
	metas    []string
	sources  []wire.Replica
	urgent   bool
	flushed  bool
	closed   bool

	// Commands that erase are numbered, and the node acknowledges a number for all up to it.
	erasuresOrdered, erasuresAsked, erasuresDone uint64
	erasuresAwaited                              uint64 // the last that a barrier may wait for
	lastUnpublish                                uint64
}

func (n *Node) close() {
	n.commands, n.metas, n.sources, n.closed = nil, nil, nil, true
	n.wake()
}

// Command queues a command. One for a node that has left is lost.
func (n *Node) Command(version object.Version, action wire.Action) {
	if action == wire.Drop || action == wire.Evict || action == wire.Unpublish {
		n.erasuresOrdered++
	}
	if action == wire.Drop || action == wire.Unpublish {
		n.erasuresAwaited = n.erasuresOrdered
	}
	if action == wire.Unpublish {
		n.lastUnpublish = n.erasuresOrdered
	}
	if n.closed {
		return
	}
	n.commands = append(n.commands, wire.Command{Version: version, Action: action})
	urgent := action != wire.Confirm && action != wire.Offload
	if len(n.commands) == 1 || urgent && !n.urgent {
		n.wake()
	}
	n.urgent = n.urgent || urgent
}

// CommandWithMeta is Command for an action that takes the object's encoded Meta.
func (n *Node) CommandWithMeta(version object.Version, action wire.Action, meta string) {
	if !n.closed {
		n.metas = append(n.metas, meta)
		n.Command(version, action)
	}
}

// Fetch has the node copy an object into its memory.
func (n *Node) Fetch(version object.Version, meta string, source wire.Replica) {
	n.sources = append(n.sources, source)
	n.CommandWithMeta(version, wire.Fetch, meta)
}

// Erase orders the erasure of a replica that holder has in a tier, and returns
// the node that will acknowledge it. A node erases all its copies of the version.
func (c *Cluster) Erase(holder *Node, version object.Version, tier object.Tier) *Node {
	if tier == object.DFS {
		// With no keeper the command is lost, and the next one's listing turns the file up.
		eraser := c.nodes[SharedSlot]
		if c.keeper != nil {
			eraser = c.keeper
		}
		eraser.Command(version, wire.Unpublish)
		return eraser
	}
	holder.Command(version, wire.Drop)
	if tier != object.SSD && holder.alive && !holder.inventoryDone {
		if holder.droppedInInventory == nil {
			holder.droppedInInventory = map[object.Version]struct{}{}
		}
		holder.droppedInInventory[version] = struct{}{}
	}
	return holder
}

// Hurry has the node sent its next message at once, even with no command in it.
func (n *Node) Hurry() {
	n.urgent = true
	n.wake()
}

// EndFlush tells the node that its flush is over.
func (n *Node) EndFlush() {
	n.flushed = true
	n.Hurry()
}

// Urgent reports whether a caller may be waiting for one of the queued commands.
func (n *Node) Urgent() bool { return n.urgent }

// LastErasure is the number of the latest erasure that the node was ordered.
func (n *Node) LastErasure() uint64 { return n.erasuresOrdered }

// AwaitErasure has the node asked at once to acknowledge the erasures up to a number, unless it has been.
func (n *Node) AwaitErasure(number uint64) {
	if number > max(n.erasuresAsked, n.erasuresAwaited) {
		n.erasuresAwaited = number
		n.Hurry()
	}
}

// Erased reports whether the node has carried out the erasures up to a number. One that has
// wiped its stamps counts as having done so, unless it may have left a file that it was to delete.
func (n *Node) Erased(number uint64) bool {
	return n.erasuresDone >= number || n.wiped && n.erasuresDone >= n.lastUnpublish
}

// ErasureBacklog counts the erasures that the node has yet to acknowledge.
func (n *Node) ErasureBacklog() uint64 { return n.erasuresOrdered - n.erasuresDone }

// Acknowledge records that the node has carried out the erasures up to a number.
func (n *Node) Acknowledge(number uint64) {
	n.erasuresDone = max(n.erasuresDone, min(number, n.erasuresAsked))
}

// TakeCommands empties the outbox into one message, which may be too long for a frame.
func (n *Node) TakeCommands() wire.Commands {
	taken := wire.Commands{Commands: n.commands, Metas: n.metas, Sources: n.sources, SharedID: n.cluster.sharedID}
	n.commands, n.metas, n.sources, n.urgent = nil, nil, nil, false
	taken.Flushed = n.flushed
	if len(taken.Sources) > 0 {
		taken.Members = new(n.cluster.Members())
	}
	unasked, idle := n.erasuresOrdered-n.erasuresAsked, len(taken.Commands) == 0
	if !n.closed && unasked > 0 && (idle || n.erasuresAwaited > n.erasuresAsked || unasked > maxUnaskedErasures) {
		n.erasuresAsked, taken.Erasures = n.erasuresOrdered, n.erasuresOrdered
	}
	return taken
}

// Frames cuts a message into those that fit a frame. Only the last asks for an acknowledgement.
func Frames(last wire.Commands) []wire.Commands {
	var frames []wire.Commands
	for len(last.Commands) > wire.MaxFrameKeys {
		frame := wire.Commands{Members: last.Members, SharedID: last.SharedID}
		frame.Commands, last.Commands = last.Commands[:wire.MaxFrameKeys], last.Commands[wire.MaxFrameKeys:]
		for _, command := range frame.Commands {
			if command.Action.TakesMeta() {
				frame.Metas, last.Metas = append(frame.Metas, last.Metas[0]), last.Metas[1:]
			}
			if command.Action == wire.Fetch {
				frame.Sources, last.Sources = append(frame.Sources, last.Sources[0]), last.Sources[1:]
			}
		}
		frames = append(frames, frame)
	}
	return append(frames, last)
}

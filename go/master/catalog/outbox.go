package catalog

import (
	"mooncake_go/go/object"
	"mooncake_go/go/wire"
)

// An outbox is what a node has yet to be told.
type outbox struct {
	commands []wire.Command
	metas    []string
	wake     chan struct{}
	closed   bool

	erasures      uint64 // ordered
	erased        uint64 // of those, acknowledged
	taken         uint64 // of those, sent
	lastErasureAt Instant
}

// Wake is ready when there are commands to take, and closed once the node has left.
func (o *outbox) Wake() <-chan struct{} { return o.wake }

func (o *outbox) signal() {
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

func (o *outbox) close() {
	o.commands, o.metas, o.closed = nil, nil, true
	close(o.wake)
}

func (o *outbox) command(now Instant, version object.Version, action wire.Action) {
	if o.closed {
		return
	}
	if o.commands = append(o.commands, wire.Command{Version: version, Action: action}); len(o.commands) == 1 {
		o.signal()
	}
	if action == wire.Drop || action == wire.Evict || action == wire.Unpublish {
		o.erasures, o.lastErasureAt = o.erasures+1, now
	}
}

// describe is command for an action that takes the object's encoded Meta.
func (o *outbox) describe(action wire.Action, version object.Version, meta string) {
	o.metas = append(o.metas, meta)
	o.command(0, version, action)
}

func encode(meta *object.Meta) string {
	var scratch [256]byte
	return string(meta.Append(scratch[:0]))
}

// TakeCommands empties a node's outbox into messages: at least one, which
// serves as a heartbeat.
func (c *Catalog) TakeCommands(n *Node) []wire.Commands {
	c.lock()
	commands, metas := n.commands, n.metas
	n.commands, n.metas = nil, nil
	var last wire.Commands
	if n.taken < n.erasures {
		n.taken, last.Erasures = n.erasures, n.erasures
	}
	if n.refilled && n.alive {
		last.Synced, last.OldestWrite = c.latest(), c.oldestWrite()
	}
	c.mu.Unlock()

	var messages []wire.Commands
	for len(commands) > wire.MaxFrameKeys {
		described := 0
		for _, command := range commands[:wire.MaxFrameKeys] {
			if command.Action.TakesMeta() {
				described++
			}
		}
		messages = append(messages, wire.Commands{Commands: commands[:wire.MaxFrameKeys], Metas: metas[:described]})
		commands, metas = commands[wire.MaxFrameKeys:], metas[described:]
	}
	last.Commands, last.Metas = commands, metas
	return append(messages, last)
}

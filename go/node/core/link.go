package core

import (
	"log/slog"
	"time"

	"mooncake_go/go/internal/slab"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

// ErrRejoin says that the core has ended its link, to give the master another inventory.
var ErrRejoin = object.Errorf(object.Unreachable, "the node's tiers have changed")

// A phase is how far a link has got. They follow in this order.
type phase uint8

const (
	down phase = iota
	joining
	sendingRemovals
	listingMemory
	listingSSD
	awaitingShared // its first opening, so that the first puts get files
	serving
)

// A link is one stay with one master. It keeps nothing for the next stay, whose
// inventory will say what the node holds then.
type link struct {
	phase   phase
	synced  object.Version // as sent in the Join
	leaving bool
	// repairing is the master's latest Commands.Repairing.
	repairing bool

	handover     handover
	memoryCursor slab.ID
	ssd          ssdListing
	takesWrites  bool // as the master has been told

	// report gathers what the master has yet to hear. Its changes wait until memory
	// is listed, or a loss could overtake the listing of the same copy.
	report wire.NodeReport
}

// Join begins a link, and returns the request to send, less its Member.
func (c *Core) Join() wire.Join {
	c.Disconnected()
	c.link.phase, c.link.synced = joining, c.synced
	// A tier that is cleared first adds nothing to the inventory.
	listsMemory := c.memory.objects.Len() > 0 && !c.memory.discardDue
	if c.listsSSD() && (c.ssd.synced.Before(c.synced) || !listsMemory) {
		c.link.synced = c.ssd.synced
	}
	return wire.Join{
		Capacity: c.memory.segment.Capacity(), Epoch: c.epoch, Synced: c.link.synced, Forgotten: c.witness.forgotten,
		Lasting: c.memory.catalog != nil,
	}
}

func (c *Core) listsSSD() bool { return c.ssd.on && !c.ssd.clearDue }

// Joined takes in the master's answer. After an error the link is to be closed.
func (c *Core) Joined(now time.Duration, joined *wire.Joined) error {
	c.advanceClock(now)
	l := &c.link
	if l.phase != joining {
		return ErrRejoin
	}
	if joined.Epoch < c.epoch {
		return object.Errorf(object.BadVersion,
			"the master has epoch %d, and has been superseded by %d", joined.Epoch, c.epoch)
	}
	c.epoch, c.flush.offered = joined.Epoch, joined.Flushes
	defer c.proceed()
	if joined.Discard {
		c.discard()
	}
	if l.phase != joining {
		return ErrRejoin
	}
	c.memory.dropAllWrites() // no master confirms what was granted to another stay
	c.useShared(joined.SharedDir, joined.SharedID)
	l.phase = sendingRemovals
	l.handover = handover{end: c.witness.end(), knownThrough: joined.KnownThrough}
	c.effects.ReportDue = true
	return nil
}

// discard erases the tiers that have missed removals which the master has forgotten.
func (c *Core) discard() {
	const why = ": the node was away for longer than the master remembers removals"
	if c.listsSSD() && c.link.synced.Before(c.ssd.synced) {
		// The memory was taken over, and another node has had the SSD since. The next Join asks for that.
		c.memory.discardDue = true
		c.log(slog.LevelWarn, object.Memory, "discarding the objects in memory"+why, nil)
		c.Rejoin()
		return
	}
	ssdIsBehind := c.link.synced.Before(c.synced)
	if c.ssd.on {
		c.ssd.clearDue = true
	}
	if ssdIsBehind {
		// Memory has heard of more, and may be worth keeping. The next Join asks.
		c.log(slog.LevelWarn, object.SSD, "discarding the SSD's objects"+why, nil)
		c.Rejoin()
		return
	}
	c.memory.discardDue = true
	if c.synced != (object.Version{}) || c.ssd.stats.Objects > 0 { // else it is a new node
		c.log(slog.LevelWarn, object.Memory, "discarding all objects"+why, nil)
	}
}

// Disconnected says that the link has ended.
func (c *Core) Disconnected() {
	c.link = link{leaving: c.link.leaving}
	c.shared.publishes.waiting = nil
	for i := range c.checkpoints {
		c.checkpoints[i].erasures = 0
	}
}

// Rejoin ends the link. The master then forgets what the node holds, and treats
// removals as it does for any node that is away, until the next inventory.
func (c *Core) Rejoin() {
	if c.link.phase != down {
		c.Disconnected()
		c.effects.Disconnect = true
	}
}

// Accepted reports whether any master has taken the node's whole inventory.
func (c *Core) Accepted() bool { return c.accepted }

// OnlyListingSSD reports whether the node takes writes, and its SSD is still being listed.
func (c *Core) OnlyListingSSD() bool { return c.link.takesWrites && c.link.phase == listingSSD }

// Linked reports whether the node has a link that the core hasn't ended.
func (c *Core) Linked() bool { return c.link.phase > joining }

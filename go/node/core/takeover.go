package core

import (
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

// A Catalog goes with a Segment that outlives its node, and keeps what the next
// node needs to take that over. An object leaves it when its stamp is freed.
// memfiles.Memory is the real one.
type Catalog interface {
	// Add records that an allocation has become an object, unless it has no room for that.
	Add(stamp object.Stamp, meta string) (added bool)
	// Meta returns what was added for a stamp. It lasts until the stamp is freed.
	Meta(object.Stamp) string
	// Witness keeps a record of removals.
	Witness(wire.RemovalRecord)
	// SetSynced records that every object which was removed up to a version has been freed.
	SetSynced(object.Version)
}

// A Legacy is what an earlier node left in a Segment and its Catalog, besides the objects.
type Legacy struct {
	ObjectCount int
	// Unfinished are the allocations that never became objects.
	Unfinished []object.Stamp
	Synced     object.Version
	Removals   []wire.RemovalRecord
	// Forgotten is as in wire.Join.
	Forgotten object.Version
}

// TakeOver makes a new Core go on where an earlier node stopped. To a master it is
// then a node that has been away. Inherit follows, for each object.
func (c *Core) TakeOver(legacy Legacy) {
	c.synced, c.witness.forgotten = legacy.Synced, legacy.Forgotten
	c.epoch = max(c.epoch, legacy.Synced.Epoch, legacy.Forgotten.Epoch)
	for _, record := range legacy.Removals {
		c.witness.add(record)
		c.epoch = max(c.epoch, record.Through.Epoch)
	}
	m := &c.memory
	m.objects.Expect(legacy.ObjectCount)
	m.unfinished = legacy.Unfinished
	for _, stamp := range m.unfinished {
		m.stranded += object.Footprint(m.segment.Size(stamp))
	}
}

// FreeUnfinished says that no client of an earlier node can write to the segment any more.
func (c *Core) FreeUnfinished() {
	m := &c.memory
	for _, stamp := range m.unfinished {
		m.stranded -= object.Footprint(m.segment.Size(stamp))
		m.free(stamp)
	}
	m.unfinished = nil
	c.effects.ReportDue = true
	c.proceed()
}

package core

import (
	"fmt"
	"log/slog"

	"mooncake_go/go/internal/slab"
	"mooncake_go/go/protocol/object"
)

// An inheritance is the objects that an earlier node left. Each is verified before a master hears of it, since
// a read of a few ranges stands on the stamp alone. The inventory follows one step behind, so the master takes
// in the first objects while the node reads the next.
//
// No object is added until memory has been listed, so the inherited ones keep their IDs meanwhile.
type inheritance struct {
	last     slab.ID
	verified slab.ID // up to here
	started  slab.ID // up to here; a job is running if that is further
	damaged  int
}

func (h *inheritance) pending() int { return int(h.last - h.verified) }

// holdsUp reports whether the next step of a walk through memory would meet an object that is not verified.
func (h *inheritance) holdsUp(cursor slab.ID) bool {
	return h.verified < min(cursor+objectsPerStep, h.last)
}

// Inherit adds an object that an earlier node left in the Catalog. The inventory lists them in this order.
func (c *Core) Inherit(version object.Version, stamp object.Stamp) {
	m := &c.memory
	if m.objects.find(version) != slab.None {
		m.free(stamp)
		return
	}
	m.objects.add(version, stamp, "")
	c.inheritance.last = m.objects.Last()
	c.epoch = max(c.epoch, version.Epoch)
}

func (c *Core) startVerifyingInherited() {
	h, m := &c.inheritance, &c.memory
	if h.pending() == 0 || h.started > h.verified || !c.Linked() || c.closing {
		return
	}
	objects := make([]Object, 0, objectsPerStep)
	m.walk(&h.started, func(id slab.ID) {
		row := m.objects.At(id)
		objects = append(objects, Object{Version: row.version, Stamp: row.stamp, Size: m.segment.Size(row.stamp)})
	})
	c.start(&Job{Kind: VerifyInherited, Objects: objects})
}

func (c *Core) finishVerifyingInherited(job *Job, result Result) {
	h := &c.inheritance
	if c.closing || object.CodeOf(result.Err) == object.Closed { // the next node verifies them
		return
	}
	if result.Err != nil {
		c.log(slog.LevelWarn, object.Memory, "can't read some of the memory that an earlier node left", result.Err)
	}
	for i, o := range job.Objects {
		if i >= len(result.Sound) || !result.Sound[i] {
			c.memory.drop(o.Version)
			h.damaged++
		}
	}
	h.verified = h.started
	c.effects.ReportDue = true
	if h.pending() == 0 && h.damaged > 0 {
		c.log(slog.LevelWarn, object.Memory, "dropped damaged objects of the memory that an earlier node left",
			fmt.Errorf("%d of %d didn't match their checksums", h.damaged, h.last))
	}
}

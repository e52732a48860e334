package core

import (
	"strings"
	"time"

	"mooncake_go/go/internal/slab"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

// Lost tells the master that a tier doesn't have, or won't get, some copies.
func (c *Core) Lost(tier object.Tier, metas ...string) {
	c.reportChange(wire.Change{Tier: tier, Lost: 1}, metas...)
}

// Stored tells the master that offloads are durable.
func (c *Core) Stored(metas ...string) { c.reportChange(wire.Change{Tier: object.SSD}, metas...) }

// FoundFile tells the master of a file that an Adopt job has come across.
func (c *Core) FoundFile(job *Job, meta string) {
	if !job.abandoned {
		c.reportChange(wire.Change{Tier: object.DFS}, meta)
	}
}

// EvictedBucket tells the master how old a bucket was when the SSD evicted it.
func (c *Core) EvictedBucket(age time.Duration) {
	if c.link.phase > joining {
		c.link.report.BucketAges = append(c.link.report.BucketAges, age)
	}
}

func (c *Core) reportChange(change wire.Change, metas ...string) {
	l := &c.link
	if l.phase <= joining {
		return
	}
	if change.Tier == object.SSD && l.phase <= listingSSD {
		l.ssd.noteChanged(metas)
	}
	addChanges(&l.report, change, metas...)
	c.effects.ReportDue = true
}

func addChanges(report *wire.NodeReport, change wire.Change, metas ...string) {
	for _, meta := range metas {
		report.Changes, report.Metas = append(report.Changes, change), append(report.Metas, meta)
	}
}

// NextReport returns the next frame for the master. Call it once a wire.Heartbeat,
// and on Effects.ReportDue, which is set again for as long as there is more to send.
// Every frame acknowledges commands, so no removal waits for an inventory.
func (c *Core) NextReport(now time.Duration) (report wire.NodeReport, err error) {
	c.advanceClock(now)
	l := &c.link
	if l.phase <= joining {
		return report, ErrRejoin
	}
	if l.leaving {
		lasts := c.memory.catalog != nil
		return wire.NodeReport{Leaving: !lasts, Restarting: lasts, Status: c.status()}, nil
	}
	defer c.proceed()
	report, l.report = l.report, wire.NodeReport{Changes: l.report.Changes, Metas: l.report.Metas}
	report.Changes, report.Metas = nil, nil
	report.Status = c.status()
	c.shared.offUnreported = false

	if l.phase < serving {
		c.takeInventory(&report)
	}
	if l.phase >= listingSSD {
		// A clearing would cancel the first offloads unanswered.
		l.takesWrites = l.takesWrites || !c.shared.awaited && !c.ssd.clearDue
		report.TakesWrites = l.takesWrites && l.phase < serving
		c.takeChanges(&report)
	}
	return report, nil
}

// takeChanges adds changes to a report, unless it has a part of the inventory.
func (c *Core) takeChanges(report *wire.NodeReport) {
	pending := &c.link.report
	if len(pending.Changes) == 0 {
		return
	}
	if len(report.Changes) > 0 {
		c.effects.ReportDue = true
		return
	}
	report.NotInventory = true
	count := min(len(pending.Changes), wire.MaxFrameKeys)
	report.Changes, report.Metas = pending.Changes[:count:count], pending.Metas[:count:count]
	if count == len(pending.Changes) {
		pending.Changes, pending.Metas = nil, nil
		return
	}
	pending.Changes, pending.Metas = pending.Changes[count:], pending.Metas[count:]
	c.effects.ReportDue = true
}

func (c *Core) takeInventory(report *wire.NodeReport) {
	l := &c.link
	var phaseDone bool
	switch l.phase {
	case sendingRemovals:
		report.Removals, phaseDone = c.witness.take(&l.handover)
		report.RemovalsDone = phaseDone
		c.effects.ReportDue = true
	case listingMemory:
		phaseDone = c.takeObjects(report)
	case listingSSD:
		phaseDone = c.takePage(report)
	case awaitingShared:
		phaseDone = !c.shared.awaited
		report.InventoryDone = phaseDone
	}
	if phaseDone {
		l.phase++
		c.effects.ReportDue = true
	}
}

// takeObjects adds the next objects in memory to a report, and says whether they were the last.
func (c *Core) takeObjects(report *wire.NodeReport) (done bool) {
	l, m := &c.link, &c.memory
	if c.inheritance.holdsUp(l.memoryCursor) {
		return false
	}
	ids, metaBytes := make([]slab.ID, 0, objectsPerStep), 0
	done = m.walk(&l.memoryCursor, func(id slab.ID) {
		if m.discardDue {
			m.erase(id)
		} else {
			ids, metaBytes = append(ids, id), metaBytes+len(m.metaOf(id))
		}
	})
	var metas strings.Builder // one allocation for all
	metas.Grow(metaBytes)
	report.Changes, report.Metas = make([]wire.Change, len(ids)), make([]string, len(ids))
	for i, id := range ids {
		start := metas.Len()
		metas.WriteString(m.metaOf(id))
		report.Changes[i].Stamp, report.Metas[i] = m.objects.At(id).stamp, metas.String()[start:]
	}
	m.discardDue = m.discardDue && !done
	l.ssd.after = c.ssd.deletions.end()
	c.effects.ReportDue = true
	return done
}

func (c *Core) status() wire.NodeStatus {
	status := wire.NodeStatus{
		Stranded: c.memory.stranded, Retiring: c.retiring, Flushing: c.flush.begun,
		SharedCapacity: c.shared.capacity, SharedErrors: c.shared.errors,
	}
	if t := &c.shared; t.on() {
		status.SharedID = t.id
	} else if t.id != t.expected {
		status.OtherSharedID = t.id
	}
	if t := &c.ssd; t.attached {
		status.SSDOff, status.SSDKeeps = !t.on && !c.closing, c.ssdKeeps
		status.SSDCapacity, status.SSDUsed, status.SSDBacklog = t.stats.Capacity, t.stats.Used, t.stats.Backlog
		status.SSDAllowance, status.SSDMaxAllowance = t.stats.Allowance, t.stats.MaxAllowance
		status.SSDDriveSize = t.stats.DriveSize
		status.SSDRead = t.earlier.Read + t.stats.Read
		status.SSDWritten = t.earlier.Written + t.stats.Written
		status.SSDErrors = t.earlier.Errors + t.stats.Errors
	}
	return status
}

package node

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"mooncake_go/go/internal/guest"
	"mooncake_go/go/node/core"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/storage/ssd"
)

// A disk is the SSD from one opening until it is turned off or detached.
type disk struct {
	store   *ssd.Store
	closing sync.Once
	// The core times reads by these: how many wait for the disk, and how many waits have ended.
	readers atomic.Int64
	reads   atomic.Uint64
}

func (d *disk) stats() core.SSDStats {
	s := d.store.Stats()
	stats := core.SSDStats{
		Capacity: s.CapacityBytes, Used: s.UsedBytes, Backlog: s.BacklogBytes, Read: s.ReadBytes, Written: s.WrittenBytes,
		Objects: s.Objects, Progress: s.Progress, Failure: d.store.Failed(),
		Allowance: s.Allowance, MaxAllowance: s.MaxAllowance, DriveSize: s.DriveBytes,
		Readers: uint64(d.readers.Load()), Reads: d.reads.Load(),
	}
	for _, count := range s.Errors {
		stats.Errors += count
	}
	return stats
}

// close returns in time even if the disk hangs, and the store then touches no payload.
func (d *disk) close() {
	d.closing.Do(func() {
		if err := d.store.Close(); err != nil {
			slog.Warn("can't close the SSD tier cleanly", "cause", err)
		}
	})
}

// attachSSD opens the SSD, if there is to be one. If that is slow, the node starts
// without it, and it joins when it is open.
func (n *Node) attachSSD(d guest.Deadline) error {
	if n.config.SSD == nil {
		return nil
	}
	n.update(func(c *core.Core) { c.AttachSSD(n.now()) })
	err := n.patienceForSSD(d).Wait(n.ssdTried)
	switch {
	case err == nil:
		return n.ssdError
	case errors.Is(err, object.Timeout):
		slog.Warn("the SSD is slow to open, so the node starts without it", "node", n.Name(), "dir", n.config.SSD.Dir)
		return nil
	}
	return err
}

// patienceForSSD is the part of a start's deadline that one step of the SSD's may take.
func (n *Node) patienceForSSD(d guest.Deadline) guest.Deadline {
	wait := n.config.DiskTimeout
	if !d.At.IsZero() {
		wait = min(wait, time.Until(d.At)/2)
	}
	d.At = time.Now().Add(wait)
	return d
}

// awaitInventory waits until the master has the inventory. If the SSD's part is
// long, the node starts with that still under way.
func (n *Node) awaitInventory(d guest.Deadline) error {
	for patience := n.patienceForSSD(d); ; patience.At = time.Now().Add(guest.PollInterval) {
		err := patience.Wait(n.accepted)
		if !errors.Is(err, object.Timeout) {
			return err
		}
		var listing bool // not yet, while a large memory is being verified
		n.update(func(c *core.Core) { listing = c.OnlyListingSSD() })
		if listing {
			slog.Info("the node starts while its SSD is still being listed", "node", n.Name())
			return nil
		}
		if err := d.Expired(); err != nil {
			return err
		}
	}
}

func (n *Node) openSSD(job *core.Job) {
	d, config := new(disk), *n.config.SSD
	// A store that has been turned off may wake and call back. The master has forgotten its objects.
	report := func(event func(c *core.Core)) {
		n.update(func(c *core.Core) {
			if d == n.disk.Load() || d == n.detached {
				event(c)
			}
		})
	}
	config.Stored = func(metas []string) { report(func(c *core.Core) { c.Stored(metas...) }) }
	config.Lost = func(metas []string) { report(func(c *core.Core) { c.Lost(object.SSD, metas...) }) }
	config.Evicted = func(e ssd.Eviction) { report(func(c *core.Core) { c.EvictedBucket(e.Age) }) }
	if place := n.ssdPlace.Load(); place != nil {
		config.Place, config.AnyPlace, config.MustExist = *place, false, true
	}

	var result core.Result
	result.Err = guest.Contain("opening the SSD", func() (err error) {
		d.store, err = ssd.Open(config)
		return err
	})
	if result.Err == nil {
		n.ssdPlace.Store(new(d.store.Place()))
		result.Synced, result.Epoch, result.SSD = d.store.Synced(), d.store.HighestEpoch(), d.stats()
	}
	var used bool
	n.update(func(c *core.Core) {
		c.Finish(n.now(), job, result)
		used = c.SSDOn()
		if used {
			n.disk.Store(d)
		}
	})
	n.firstOpen.Do(func() {
		n.ssdError = result.Err
		close(n.ssdTried)
	})
	if result.Err == nil && !used {
		d.close()
	}
}

// observeSSD needs mu.
func (n *Node) observeSSD() {
	if d := n.disk.Load(); d != nil {
		n.core.ObserveSSD(d.stats())
	}
}

// applyToSSD carries out the effects that concern the SSD, none of which waits for it.
func (n *Node) applyToSSD(d *disk, effects *core.Effects) {
	for _, o := range effects.Offloads {
		if lent, ok := n.lend(o); ok {
			d.store.Offload(lent)
		}
	}
	if effects.Hurry {
		d.store.Hurry()
	}
	if effects.Synced != (object.Version{}) {
		d.store.SetSynced(effects.Synced)
	}
	if effects.CloseSSD {
		guest.Go("closing an SSD", d.close)
	}
}

// DetachSSD takes the node's SSD, if it has one, out of the pool. Its files
// stay. If d ends first, the work goes on in the background.
func (n *Node) DetachSSD(d guest.Deadline) error {
	var disk *disk
	n.update(func(c *core.Core) {
		c.DetachSSD(n.now())
		disk = n.disk.Swap(nil)
		if disk != nil {
			n.detached = disk
		}
	})
	if disk == nil {
		return nil
	}
	return guest.Await(d, "detaching an SSD", func() error {
		defer disk.close()
		err := guest.Await(guest.After(n.config.DiskTimeout), "listing an SSD", func() error {
			disk.store.Flush()
			return disk.store.Inventory(func(metas []string) error {
				n.update(func(c *core.Core) { c.Lost(object.SSD, metas...) })
				return nil
			})
		})
		if err != nil {
			n.update((*core.Core).Rejoin) // the other way to have the master forget what is on it
		}
		return nil
	})
}

package node

import (
	"log/slog"
	"time"

	"mooncake_go/go/internal/guest"
	"mooncake_go/go/node/core"
)

// Retire asks the master to place nothing more here.
func (n *Node) Retire() { n.update((*core.Core).Retire) }

// Close flushes, finishes the copies to disk that are due, and leaves the cluster. What
// was only in this node's memory is gone, unless that is in a Config.MemoryDir. Each disk
// that hangs or lags holds it up for about the disk timeout, and is then left behind.
func (n *Node) Close() {
	if n.closing.Swap(true) {
		return
	}
	n.awaitRepairs()
	n.awaitWrites()
	n.backlog.suspend() // for good, so that no hashing outlives the memory
	n.flush()
	n.closed.Store(true)
	n.update((*core.Core).BeginClose)
	n.awaitPublishes() // first, since an order that meets a closed SSD ends the link
	n.closeSSD()
	n.gate.Shut()
	n.peers.Close()
	for done := false; !done; {
		n.update(func(c *core.Core) { done = c.Leave() })
	}
	close(n.stopped)
	n.workers.Wait()
	n.scrubLast()

	// A handler that hangs in a read of the SSD may wake, and must find the memory there.
	err := guest.Await(guest.After(n.config.DiskTimeout), "closing a node", func() error {
		var closing guest.Group
		for _, server := range n.servers {
			closing.Go("closing a node's port", server.Close)
		}
		closing.Wait()
		if n.service != nil {
			n.service.Close()
		}
		n.closeSegment()
		return nil
	})
	if err != nil {
		slog.Warn("the node's memory stays mapped until its last read of a disk returns", "node", n.Name(), "cause", err)
	}
}

// awaitRepairs keeps a rolling restart from taking an object's replicas faster than they are restored.
func (n *Node) awaitRepairs() {
	if n.files != nil { // its replicas outlive it
		return
	}
	if !n.await(core.MaxRepairWait, func(c *core.Core) bool { return !c.NeededForRepairs() }) {
		slog.Warn("stopping, though the master has not restored every lost replica", "node", n.Name())
	}
}

// awaitWrites waits for the master to confirm the puts that have returned, and to order their copies to disk.
func (n *Node) awaitWrites() {
	n.await(core.MaxWritesWait, func(c *core.Core) bool { return c.EndWrites() && !n.executing.Load() })
}

func (n *Node) awaitPublishes() {
	if !n.await(n.config.DiskTimeout, func(c *core.Core) bool { return !c.Publishing() }) {
		slog.Warn("stopping, though some copies to the shared filesystem are not finished", "node", n.Name())
	}
}

func (n *Node) closeSSD() {
	var closing guest.Group
	defer closing.Wait()
	n.update(func(*core.Core) {
		for _, disk := range []*disk{n.disk.Load(), n.detached} {
			if disk != nil {
				closing.Go("closing an SSD", disk.close)
			}
		}
	})
}

// await asks the core every millisecond, and reports whether it has said yes in time.
func (n *Node) await(timeout time.Duration, ask func(c *core.Core) bool) (yes bool) {
	for d := guest.After(timeout); d.Expired() == nil; time.Sleep(time.Millisecond) {
		n.update(func(c *core.Core) { yes = ask(c) })
		if yes {
			break
		}
	}
	return yes
}

package simulation

import (
	"fmt"
	"time"

	nodecore "mooncake_go/go/node/core"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

const (
	rejoinPause  = 100 * time.Millisecond
	flushTimeout = 2 * time.Second
)

// A host is a machine that runs a node, through all of that node's lives.
type host struct {
	number int
	name   string
	disk   *disk // nil for none
	mount  *mount
	node   *node

	keepsMemory bool
	files       *memoryFiles // nil until a node makes them
}

// A node stands in for package node's shell, during one life.
type node struct {
	*process
	world   *world
	host    *host
	id      object.NodeID
	core    *nodecore.Core
	segment *segment
	files   *memoryFiles // nil unless they hold the segment
	// inheritedDamage are the objects that were damaged when it took them over.
	inheritedDamage []object.Stamp

	link      *endpoint // nil between links
	store     *ssdStore // nil unless the SSD is on
	reportDue bool
	reportsOn signal
	roomFreed signal
	sharedID  uint64 // as the master last gave it for fetches
	stopping  bool
	// heardAt is when the master sent the last commands that this node has executed.
	heardAt time.Duration
}

func (w *world) startNode(h *host) {
	n := &node{world: w, host: h, id: object.NodeID(2*len(w.nodes) + 1)}
	n.process = &process{name: fmt.Sprintf("%s/%d", h.name, n.id), host: h.number}
	n.openMemory()
	h.node, w.nodes[n.id] = n, n
	w.spawn(n.process, func(t *task) {
		if h.disk != nil {
			n.update(func(c *nodecore.Core) { c.AttachSSD(t.now) })
			t.until(&n.reportsOn, t.now+time.Second, n.core.SSDOn)
		}
		for ; !n.stopping; t.sleep(t.upTo(rejoinPause)) {
			n.stayJoined(t)
		}
	})
	w.spawn(n.process, func(t *task) {
		for {
			t.sleep(nodecore.TickInterval)
			n.update(func(c *nodecore.Core) {
				n.observeSSD()
				c.Tick(t.now)
			})
		}
	})
}

func (n *node) observeSSD() {
	if n.store != nil {
		n.core.ObserveSSD(n.store.observe())
	}
}

// update passes an event to the core, and carries out its effects.
func (n *node) update(event func(*nodecore.Core)) {
	event(n.core)
	effects, store := n.core.TakeEffects(), n.store
	for _, line := range effects.Logs {
		n.world.logf("%s logs: %s (%s): %v", n.name, line.Message, line.Tier, line.Cause)
	}
	if effects.Disconnect && n.link != nil {
		n.link.close()
	}
	if effects.ReportDue {
		n.reportDue = true
		n.reportsOn.broadcast()
	}
	if effects.RoomFreed {
		n.roomFreed.broadcast()
	}
	for _, o := range effects.Offloads {
		store.offload(o)
	}
	if effects.Synced != (object.Version{}) {
		store.synced = effects.Synced
	}
	if effects.CloseSSD {
		if !n.stopping {
			n.world.counts["SSDs turned off"]++
		}
		n.store = nil
		store.abandon()
	}
	for _, job := range effects.Jobs {
		n.world.spawn(n.process, func(t *task) { n.runJob(t, job, store) })
	}
}

// stayJoined joins the master, if it can be reached, and serves the link until that ends.
func (n *node) stayJoined(t *task) {
	link := n.world.dialMaster(t)
	if link == nil {
		return
	}
	defer n.disconnect(link)
	var join wire.Join
	n.update(func(c *nodecore.Core) { join = c.Join() })
	join.Member = wire.Member{ID: n.id, Name: n.host.name, Host: uint64(n.host.number)}
	link.send(&join)
	joined, ok := link.receive(t, t.now+dialTimeout).(*wire.Joined)
	if !ok {
		return
	}
	var err error
	n.update(func(c *nodecore.Core) { err = c.Joined(t.now, joined) })
	if err != nil {
		return
	}
	n.link = link
	t.spawn(n.process, func(t *task) { n.sendReports(t, link) })
	for err == nil {
		frame, ok := link.receive(t, t.now+joined.Timeout).(commandFrame)
		if !ok {
			return
		}
		n.world.noteCommands(n, &frame.Commands)
		if frame.Members != nil {
			n.sharedID = frame.Members.SharedID
		}
		n.update(func(c *nodecore.Core) { err = c.Execute(t.now, &frame.Commands) })
		if err == nil {
			n.heardAt = frame.sentAt
		}
	}
}

func (n *node) disconnect(link *endpoint) {
	if n.world.ended {
		return
	}
	link.close()
	n.link = nil
	n.update((*nodecore.Core).Disconnected)
}

func (n *node) sendReports(t *task, link *endpoint) {
	for !link.closed {
		var report wire.NodeReport
		var err error
		n.reportDue = false
		n.update(func(c *nodecore.Core) {
			n.observeSSD()
			report, err = c.NextReport(t.now)
		})
		if err != nil {
			link.close()
			return
		}
		n.world.noteReport(n, &report)
		link.send(&report)
		if report.Last() {
			return
		}
		t.until(&n.reportsOn, t.now+wire.Heartbeat, func() bool { return n.reportDue || link.closed })
		t.sleep(t.upTo(200 * time.Microsecond))
	}
}

// stop ends the node as SIGTERM does.
func (n *node) stop(t *task) {
	n.stopping = true
	t.poll(nodecore.MaxRepairWait, func() (free bool) {
		n.update(func(c *nodecore.Core) { free = !c.NeededForRepairs() })
		return free
	})
	t.poll(nodecore.MaxWritesWait, func() (done bool) {
		n.update(func(c *nodecore.Core) { done = c.EndWrites() })
		return done
	})
	n.flush(t)
	n.update((*nodecore.Core).BeginClose)
	t.poll(nodecore.DefaultDiskTimeout, func() bool {
		return !n.core.Publishing() && (n.store == nil || len(n.store.queue) == 0)
	})
	for done := false; !done; {
		n.update(func(c *nodecore.Core) { done = c.Leave() })
	}
	t.poll(time.Second, func() bool { return n.link == nil })
	n.world.kill(n.process)
}

// flush may run out of time.
func (n *node) flush(t *task) {
	t.poll(flushTimeout, func() (done bool) {
		n.update(func(c *nodecore.Core) {
			n.observeSSD()
			done = c.Flush()
		})
		return done
	})
}

// write is the node's side of a client's write. The writer may stall for long with
// the memory in its hands, and then writes all the same.
func (n *node) write(t *task, o wire.WriteObject, v value, stall time.Duration) object.Stamp {
	objects := []wire.WriteObject{o}
	var opened wire.Stamps
	for done, deadline := false, t.now+nodecore.RoomTimeout; ; t.wait(&n.roomFreed, deadline) {
		n.update(func(c *nodecore.Core) { done = c.Open(objects, &opened, t.now < deadline) })
		if done {
			break
		}
	}
	if opened.Stamps[0] == 0 {
		return 0
	}
	cells := n.segment.find(opened.Stamps[0])
	n.outliveNode(cells, v, stall)
	t.sleep(stall)
	n.segment.fill(cells, v)
	n.update(func(c *nodecore.Core) { c.Seal(objects, &opened, true) })
	return opened.Stamps[0]
}

package simulation

import (
	"fmt"
	"slices"
	"time"

	"mooncake_go/go/master/core"
	"mooncake_go/go/master/core/feed"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

const (
	masterHost  = -1
	dialTimeout = 2 * time.Second
	nodeTTL     = 5 * time.Second
	// blockedPoll is how long a Blocked call waits, unless something changes.
	blockedPoll = 50 * time.Millisecond
	// firstEpoch is the wall clock when a run begins.
	firstEpoch = core.Instant(1_800_000_000 * time.Second)
)

// A master stands in for package master's shell, during one life.
type master struct {
	*process
	world     *world
	core      *core.Core
	clock     core.Instant // the wall clock, less the scheduler's
	startedAt time.Duration
	changed   signal
	woken     map[*core.Node]*wakeUp
	journaled core.Bookmark
	router    *router
}

type wakeUp struct {
	signal
	due bool
}

// A commandFrame is commands on their way. The oracle needs to know when they left.
type commandFrame struct {
	wire.Commands
	sentAt time.Duration
}

func (w *world) startMaster() {
	w.counts["masters"]++
	m := &master{world: w, clock: firstEpoch, startedAt: w.now, woken: map[*core.Node]*wakeUp{}}
	m.process = &process{name: fmt.Sprint("master/", w.counts["masters"]), host: masterHost}
	if w.setup.clockSkew > 0 {
		m.clock = m.clock.Add(w.upTo(w.setup.clockSkew))
	}
	config := w.setup.master
	config.Successor, config.Seed = true, w.random.Uint64()
	config.Events = &feed.Config{PerMedium: config.Seed%2 == 0}
	m.router = newRouter(config.Events.PerMedium)
	var err error
	m.core, err = core.New(m.now(), config)
	for i := 0; err == nil && i < len(w.journal); i++ {
		err = m.core.Inherit(m.now(), w.journal[i])
	}
	if err != nil {
		w.fail(ErrStuck, "a master can't start: %v", err)
		return
	}
	w.master = m
	for _, call := range []func() *core.Call[wire.Empty]{m.core.Tick, m.core.Repair, m.core.Spread} {
		w.spawn(m.process, func(t *task) {
			for {
				t.sleep(core.TickInterval)
				_, _ = run(t, m, call()) // they fail on nothing
			}
		})
	}
}

func (m *master) now() core.Instant { return m.clock.Add(m.world.now) }

// dialMaster returns a connection to the master, or nil.
func (w *world) dialMaster(t *task) *endpoint {
	if !w.reaches(t.process.host, masterHost) {
		t.sleep(dialTimeout)
		return nil
	}
	m := w.master
	if m.dead {
		return nil
	}
	near, far := w.connect(t.process, m.process)
	w.spawn(m.process, func(t *task) {
		m.serve(t, far)
		far.close()
	})
	return near
}

// run steps a call to its end. Most steps get a tiny budget, so that the small
// calls of a simulation pause wherever the large ones of a real cluster can.
func run[T any](t *task, m *master, call *core.Call[T]) (T, error) {
	for {
		status := call.StepWithin(m.now(), pick(t.scheduler, m.world.setup.stepBudgets...))
		m.afterStep()
		switch status {
		case core.Done:
			return call.Result, call.Err
		case core.Paused:
			m.world.counts["pauses"]++
			t.sleep(t.upTo(pick(t.scheduler, 10*time.Microsecond, 200*time.Microsecond, 2*time.Millisecond)))
		case core.Blocked:
			t.wait(&m.changed, t.now+blockedPoll)
		}
	}
}

func (m *master) afterStep() {
	effects := m.core.TakeEffects()
	if effects.Changed {
		m.changed.broadcast()
	}
	for _, n := range effects.Woken {
		if wake := m.woken[n]; wake != nil {
			wake.due = true
			wake.broadcast()
		}
	}
	for _, warning := range effects.Warnings {
		m.world.logf("%s logs: %s %v", m.name, warning.Message, warning.Details)
	}
	if m.world.oneIn(m.world.setup.auditOneIn) {
		m.audit()
	}
}

func (m *master) audit() {
	if err := m.core.Audit(); err != nil {
		m.world.fail(ErrMiscounted, "%v", err)
	}
	m.auditEvents()
}

// syncJournal takes its time, in which the master may die.
func (m *master) syncJournal(t *task) {
	if !m.world.setup.master.Journaled {
		return
	}
	t.sleep(t.upTo(2 * time.Millisecond))
	for {
		part, next := m.core.Unsaved(m.journaled)
		if part == nil {
			return
		}
		m.world.journal, m.journaled = append(m.world.journal, part), next
	}
}

// settle runs a call that may remove objects, and returns once it can be answered.
func (m *master) settle(t *task, call *core.Call[core.Outcome]) answer[core.Outcome] {
	outcome, err := run(t, m, call)
	if err == nil && outcome.Barrier != nil {
		m.syncJournal(t)
		_, err = run(t, m, m.core.Await(outcome.Barrier))
	}
	return answer[core.Outcome]{outcome, err}
}

// An answer is the master's reply to a client.
type answer[T any] struct {
	result T
	err    error
}

// The requests that have no message of their own in package wire.
type (
	removeAll      struct{ tenant string }
	purge          struct{}
	removeMatching struct{ tenant, expression string }
)

// located answers a Lookup, with what a client would otherwise learn from Members.
type located struct {
	wire.Locations
	sharedID uint64
}

func (m *master) serve(t *task, c *endpoint) {
	for {
		switch request := c.receive(t, forever).(type) {
		case nil:
			return
		case *wire.Join:
			m.serveNode(t, c, request)
			return
		case *wire.PutStart:
			if !m.servePut(t, c, request) {
				return
			}
		case *wire.Lookup:
			if request.Report != nil {
				_, _ = run(t, m, m.core.Report(request.Report)) // the lookup meets the same error
			}
			found, err := run(t, m, m.core.Lookup(request))
			c.send(answer[located]{located{found, m.core.Members().SharedID}, err})
		case *wire.Remove:
			c.send(m.settle(t, m.core.Remove(request)))
		case *wire.Selection:
			c.send(m.settle(t, m.core.RemoveSelected(request)))
		case removeAll:
			c.send(m.settle(t, m.core.RemoveAll(request.tenant)))
		case purge:
			c.send(m.settle(t, m.core.Purge()))
		case removeMatching:
			c.send(m.settle(t, m.core.RemoveMatching(request.tenant, request.expression, true)))
		case *wire.TaskStart:
			jobs, err := m.core.PlanTask(m.now(), request)
			c.send(answer[wire.Empty]{err: err})
			if err == nil {
				t.spawn(m.process, func(t *task) { _, _ = run(t, m, m.core.RunJobs(jobs)) }) // a task may fail
			}
		case *core.DrainRequest:
			c.send(answer[wire.Empty]{})
			t.spawn(m.process, func(t *task) { m.drain(t, request) })
		}
	}
}

// servePut reports whether the connection can go on.
func (m *master) servePut(t *task, c *endpoint, request *wire.PutStart) bool {
	started, err := run(t, m, m.core.StartPut(request))
	c.send(answer[wire.Grants]{started.Grants, err})
	if started.Batch == nil {
		return true
	}
	if t.oneIn(2) {
		m.core.Prepare(started.Batch)
	}
	end, ok := c.receive(t, t.now+request.Timeout+time.Second).(*wire.PutEnd)
	if !ok {
		_, _ = run(t, m, m.core.EndPut(started.Batch, nil)) // it fails on nothing
		return false
	}
	c.send(m.settle(t, m.core.EndPut(started.Batch, end.Stamps)))
	return true
}

func (m *master) serveNode(t *task, c *endpoint, join *wire.Join) {
	n, joined, err := m.core.Join(m.now(), join, []string{wire.CanWitness, wire.CanVerify})
	if err != nil {
		return
	}
	m.world.logf("%s admits %s/%d: %+v, %+v", m.name, join.Member.Name, join.Member.ID, join.Synced, joined)
	wake := new(wakeUp)
	m.woken[n] = wake
	m.afterStep()
	m.syncJournal(t)
	joined.Timeout = nodeTTL
	c.send(&joined)
	t.spawn(m.process, func(t *task) { m.sendCommands(t, c, n, wake) })
	for flushing := false; ; {
		report, ok := c.receive(t, t.now+nodeTTL).(*wire.NodeReport)
		if !ok {
			break
		}
		_, err := run(t, m, m.core.ApplyReport(n, report))
		if err != nil {
			t.fail(ErrMiscounted, "the master refused a node's report: %v", err)
		}
		if report.Status.Flushing && !flushing {
			flushing = true
			m.world.counts["flushes"]++
			t.spawn(m.process, func(t *task) { _, _ = run(t, m, m.core.Flush(n)) }) // a flush can't fail
		}
		if report.Last() {
			break
		}
	}
	m.world.logf("%s loses %s/%d", m.name, join.Member.Name, join.Member.ID)
	m.core.Leave(m.now(), n)
	c.close()
	m.afterStep()
	delete(m.woken, n)
	_, _ = run(t, m, m.core.Sweep(n)) // a sweep can't fail
}

func (m *master) sendCommands(t *task, c *endpoint, n *core.Node, wake *wakeUp) {
	for !c.closed && n.Alive() {
		wake.due = false
		for _, frame := range core.Frames(m.core.TakeCommands(n)) {
			c.send(commandFrame{frame, t.now})
		}
		m.afterStep()
		t.sleep(t.upTo(time.Millisecond))
		t.until(&wake.signal, t.now+wire.Heartbeat, func() bool { return wake.due })
	}
	c.close()
}

// noteCommands and noteReport add what crosses a node's link to the digest and the trace.
func (w *world) noteCommands(n *node, commands *wire.Commands) {
	for _, command := range commands.Commands {
		w.note(command.Version.Epoch, command.Version.Counter, uint64(command.Action))
		if w.trace != nil {
			w.logf("%s is told: %s %v", n.name, actionNames[command.Action], command.Version)
		}
	}
}

var actionNames = map[wire.Action]string{
	wire.Confirm: "confirm", wire.Drop: "drop", wire.Evict: "evict", wire.Offload: "offload",
	wire.OffloadNow: "offload now", wire.Fetch: "fetch", wire.Publish: "publish", wire.Unpublish: "unpublish",
	wire.Adopt: "adopt", wire.VerifyMemory: "verify in memory", wire.VerifySSD: "verify on SSD",
	wire.VerifyShared: "verify the file of",
}

func (w *world) noteReport(n *node, report *wire.NodeReport) {
	if report.NotInventory && report.TakesWrites {
		w.counts["changes during a listing"]++
	}
	for i, change := range report.Changes {
		w.note(uint64(change.Stamp), uint64(change.Tier), uint64(change.Lost))
		if slices.Contains(n.inheritedDamage, change.Stamp) {
			w.fail(ErrWrongBytes, "%s has listed stamp %d, which it took over damaged", n.name, change.Stamp)
		}
		if w.trace != nil {
			meta, _ := object.ParseMeta(report.Metas[i])
			verb := [...]string{"has", "has lost"}[change.Lost]
			w.logf("%s %s %v (%s/%s) in %s", n.name, verb, meta.Version, meta.Tenant, meta.Key, change.Tier)
		}
	}
}

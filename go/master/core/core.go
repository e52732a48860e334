// Package core is everything that a master decides: what is where, who may write,
// and what must go. It has no lock, channel, goroutine or clock, and does no I/O.
// Given the same seed, events and times, it decides the same.
//
// # How a shell drives it
//
// The shell lets one thing into the core at a time, and tells it a time that
// never runs backwards. Short methods take effect at once. Work that grows with
// its input returns a [Call] instead, which has done nothing yet:
//
//	call := c.Lookup(request)           // needs no lock
//	for call.Step(now()) != core.Done { // each step under the lock, and of bounded length
//		// Paused: let others in, and go on. Blocked: wait for Effects.Changed, or a moment.
//	}
//	return call.Result, call.Err
//
// Anything may happen between two steps. A Call that has begun must be stepped
// until it is Done, unless the whole core is thrown away. After each step or
// method the shell takes the [Effects].
//
//   - A get: [Core.Report] if the request carries one, then [Core.Lookup].
//   - A put: [Core.StartPut], and for its Batch [Core.EndPut], with no stamps if the writer has gone.
//   - A removal, or a put, whose result has a Barrier: make [Core.Unsaved] durable if there is a journal,
//     step [Core.Await], and only then answer.
//   - A node: [Core.Join]; [Core.ApplyReport] for each report in turn; [Core.TakeCommands] when it is woken,
//     and at least every wire.Heartbeat; when the link ends, [Core.Leave] and then [Core.Sweep].
//   - Time: [Core.Tick], [Core.Repair] and [Core.Spread] every [TickInterval], none waiting for another.
//
// # The parts
//
// This package has the operations, and each part below hides one kind of state.
// Imports point down the list.
//
//	feed       the events for routers
//	mover      every copy, with its deadline and outcome
//	space      each node's load, placement, and eviction; retention ranks the victims
//	keys       entries, replicas, tenants, models, groups, sessions, leases and time limits
//	misses     why keys and nodes have left
//	sample     the traffic of a share of the keys, for the curve of hit rates
//	removals   versions, tombstones, floors, patterns, witnesses, and what a removal waits for
//	cluster    nodes, and the commands that they have yet to be sent
//	work       time, and the budget of a step
package core

import (
	"cmp"
	"math/rand/v2"
	"time"

	"mooncake_go/go/master/core/cluster"
	"mooncake_go/go/master/core/feed"
	"mooncake_go/go/master/core/keys"
	"mooncake_go/go/master/core/misses"
	"mooncake_go/go/master/core/mover"
	"mooncake_go/go/master/core/removals"
	"mooncake_go/go/master/core/space"
	"mooncake_go/go/master/core/work"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

// The parts' types that a shell handles.
type (
	Instant = work.Instant
	Node    = cluster.Node
	Job     = mover.Job
	Drain   = mover.Drain
)

// Config is a core's policy.
type Config struct {
	LeaseTTL        time.Duration
	SoftPinTTL      time.Duration
	MaxSoftPinTTL   time.Duration
	EvictSoftPinned bool
	TombstoneTTL    time.Duration
	// DefaultTTL, if set, is the time limit of the writes that name none.
	DefaultTTL time.Duration
	// Watermark is the share of memory above which puts evict ahead of need.
	Watermark      float64
	Placement      space.Placement
	EvictionPolicy string
	space.Refusals
	BytesPerToken uint64
	Quotas        map[string]uint64 // bytes of memory, by tenant
	// QuotaRequired refuses the writes of tenants that have no quota.
	QuotaRequired bool

	// NoOffload, OffloadOnEvict, MaxOffloads and PromoteAfter are as in mover.Config.
	NoOffload      bool
	OffloadOnEvict bool
	MaxOffloads    *uint32
	PromoteAfter   uint8
	mover.Tending
	// SharedDir, if set, gets a file of every object, within SharedQuota.
	SharedDir   string
	SharedQuota uint64 // 0 leaves it to the size of the filesystem
	// Events, if set, has the core keep events for routers.
	Events *feed.Config

	// Successor says that there may have been an earlier master, whose clients
	// have cached locations and whose nodes are about to rejoin.
	Successor bool
	// Journaled says that the shell keeps a journal. Without one, removals wait for a witness.
	Journaled bool
	Seed      uint64
}

// A Core is not safe for concurrent use, but for the methods that return a Call.
type Core struct {
	config Config
	nodes  *cluster.Cluster
	ledger *removals.Ledger
	index  *keys.Index
	space  *space.Space
	mover  *mover.Mover
	feed   *feed.Feed // nil without Config.Events
	gone   misses.History

	changed   bool
	repairing bool // as the nodes were last told
	unswept   int  // nodes with lasting memory that have left
	warnings  work.Warnings

	startedAt        Instant
	expectNodesUntil Instant
	openPuts         map[*openPut]struct{}
	reports          uint64 // from clients
	failures         Failures
	verdicts         verdicts
	sampling         sampling
	absent           []uint64 // scratch space of countMisses
	forgotten        uint64   // objects that the log has been told the index had no room for
	recheck          *sweep   // of what nodes listed before a witness was heard; nil if none is due
	quotas           quotas
	restored         restored
	inheritedRules   object.Version // Issued of the newest
}

// New returns an empty core.
func New(now Instant, config Config) (*Core, error) {
	random := rand.New(rand.NewPCG(config.Seed, 0))
	c := &Core{config: config, startedAt: now, openPuts: map[*openPut]struct{}{}, verdicts: verdicts{}}
	c.nodes = cluster.New(config.SharedDir, random)
	c.ledger = removals.New(now, config.TombstoneTTL, random)
	c.index = keys.New(c.nodes, c.ledger, config.LeaseTTL, config.Seed)
	c.index.Listen(c.noteGone)
	var err error
	c.space, err = space.New(space.Config{
		Watermark: config.Watermark, Placement: config.Placement, EvictionPolicy: config.EvictionPolicy,
		EvictSoftPinned: config.EvictSoftPinned, SharedQuota: config.SharedQuota, Refusals: config.Refusals,
	}, c.nodes, c.index, random)
	if err != nil {
		return nil, err
	}
	c.mover = mover.New(mover.Config{
		NoOffload: config.NoOffload, OffloadOnEvict: config.OffloadOnEvict, PromoteAfter: config.PromoteAfter,
		MaxOffloads: config.MaxOffloads, Tending: config.Tending,
	}, c.nodes, c.index, c.space, &c.warnings)
	if config.Events != nil {
		c.feed = feed.New(now, *config.Events, c.index)
	}
	if config.Successor {
		c.expectNodesUntil = now.Add(removals.CacheExpiry)
		c.mover.AwaitNodes(now)
	}
	return c, c.applyQuotas(now, nil)
}

// Effects are what the shell must do for the events so far.
type Effects struct {
	// Changed says that a Blocked call may be able to go on.
	Changed bool
	// Woken are the nodes that have commands to take, or have left. The slice lasts until the next event.
	Woken []*Node
	// Warnings are for the log.
	Warnings work.Warnings
}

// TakeEffects returns the effects since its last call.
func (c *Core) TakeEffects() Effects {
	effects := Effects{c.changed, c.nodes.TakeWoken(), c.warnings}
	c.changed, c.warnings = false, nil
	return effects
}

// TickInterval is how often the shell calls Tick.
const TickInterval = 250 * time.Millisecond

// Tick does what only the passing of time calls for.
func (c *Core) Tick() *Call[wire.Empty] {
	recheckSteps, begun := 0, false
	turn := rerank{stepsLeft: rerankStepsPerTick}
	return newCall(func(s *work.Step, _ *wire.Empty) (Status, error) {
		c.changed = true
		if !begun {
			begun = true
			c.mover.ResumeAll()
		}
		if !c.mover.Promote(s) {
			return Paused, nil
		}
		if recheckSteps == 0 &&
			(!c.mover.Expire(s) || !c.space.ExpireTimers(s) || !c.index.FreeIdleTenants(s) || !c.eraseExpired(s)) {
			return Paused, nil
		}
		if c.recheck != nil { // removals are not forgotten until it has applied them
			recheckSteps++
			if c.advanceRecheck(s) == Paused && recheckSteps < recheckStepsPerTick {
				return Paused, nil
			}
			return Done, nil
		}
		if !c.ledger.Expire(s) || !c.trimIndex(s) {
			return Paused, nil
		}
		c.warnOfIndexLimit()
		c.restored.expire(s.Now)
		c.verdicts.expire(s.Now)
		c.gone.ExpireLost(s.Now)
		c.space.ForgetAway(s.Now)
		if c.space.Readmitting(s.Now) {
			return Done, nil
		}
		return turn.advance(s, c.space), nil
	})
}

// Audit recounts the core's sums, and says which is wrong. It visits every object, and so is for tests.
func (c *Core) Audit() error {
	return cmp.Or(c.index.Audit(), c.space.Audit(), c.mover.Audit(), c.mover.AuditRepairs())
}

// Quiet reports whether no write, copy, eviction or sweep is under way.
func (c *Core) Quiet() bool {
	return len(c.openPuts)+c.index.InFlight()+c.mover.InFlight() == 0 && c.space.InFlight() == 0
}

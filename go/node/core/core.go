// Package core is everything that a node decides: which writes become objects,
// what the master is told, when an erasure is acknowledged, and when a disk is
// given up and tried again.
//
// A Core has no lock, goroutine or clock, and does no I/O. Its caller reports an
// event, and then carries out the Effects that it takes. The same events always
// give the same effects, so the simulation can replay them. No call handles more
// than one frame's worth of objects: longer work says that it has more to do.
package core

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

const (
	// DefaultDiskTimeout is well below a client's default timeout, so a call that
	// waits for a hung disk still succeeds without it.
	DefaultDiskTimeout = 10 * time.Second

	// TickInterval is how often Tick should be called.
	TickInterval = 250 * time.Millisecond

	// maxClockStep is the most time that counts between two events. A longer gap
	// means that the process was frozen, which is no fault of its disks.
	maxClockStep = time.Second
)

// A Segment is the memory that a Core hands out. segment.Segment is the real one.
type Segment interface {
	Capacity() uint64
	Allocate(size uint64) (object.Stamp, bool)
	Size(object.Stamp) uint64
	// Free erases the stamp, so that no read of the memory succeeds from then on.
	Free(object.Stamp)
}

// Config describes a Core.
type Config struct {
	Segment Segment
	Catalog Catalog // nil unless the segment outlives the node
	// DiskTimeout is how long a disk may make no progress before it is turned off.
	// 0 is DefaultDiskTimeout.
	DiskTimeout time.Duration
	// SSDKeeps says that the node's SSD evicts nothing.
	SSDKeeps bool
}

// A Core is one node's state. It is not safe for concurrent use.
//
// The now that its methods take is the time since any fixed moment, on a clock
// that never runs backwards.
type Core struct {
	diskTimeout time.Duration
	ssdKeeps    bool
	lastEvent   time.Duration // on the caller's clock
	now         time.Duration // for how long the node has been running, less any freezes

	memory      memory
	inheritance inheritance
	ssd         ssdTier
	shared      sharedTier
	fetches     [object.TierCount]jobQueue // by source, so that one hung tier holds up no other
	verifying   [object.TierCount]jobQueue
	checkpoints []checkpoint
	witness     witnessLog
	link        link
	flush       flush

	epoch    uint64         // the highest that the node has met
	synced   object.Version // memory has carried out every removal up to this
	accepted bool
	retiring bool
	closing  bool

	effects Effects
}

// Effects are what the caller of a Core must do. None of it waits for a disk,
// except the Jobs, which run in the background.
type Effects struct {
	// Jobs are to be started. Each must be passed to Finish when it ends, however late.
	Jobs []*Job

	// Offloads are to be queued at the SSD, and written at once if Hurry is set.
	Offloads []Object
	Hurry    bool
	// Synced, if set, is to be saved on the SSD, which has carried out every removal up to it.
	Synced object.Version
	// CloseSSD says that the SSD is off. Nothing more may be read from it, or heard of it.
	CloseSSD bool

	// Disconnect says to close the link to the master, and to join again.
	Disconnect bool
	// ReportDue says that NextReport has something that shouldn't wait for the heartbeat.
	ReportDue bool
	// RoomFreed says that writes which wait for room should try again.
	RoomFreed bool

	Logs []Log
}

// A Log is a line for the operator.
type Log struct {
	Level   slog.Level
	Message string
	Tier    object.Tier // that the line is about
	Cause   error       // may be nil
}

// New returns a node that holds nothing, and has joined no master.
func New(now time.Duration, config Config) *Core {
	return &Core{
		diskTimeout: cmp.Or(config.DiskTimeout, DefaultDiskTimeout),
		ssdKeeps:    config.SSDKeeps,
		lastEvent:   now,
		memory:      memory{segment: config.Segment, catalog: config.Catalog, writes: writeTable{}},
	}
}

// TakeEffects returns the effects of the calls since it was last called.
func (c *Core) TakeEffects() Effects {
	effects := c.effects
	effects.RoomFreed = c.memory.freed
	c.effects, c.memory.freed = Effects{}, false
	return effects
}

func (c *Core) log(level slog.Level, tier object.Tier, message string, cause error) {
	c.effects.Logs = append(c.effects.Logs, Log{Level: level, Message: message, Tier: tier, Cause: cause})
}

func (c *Core) advanceClock(now time.Duration) {
	c.now += min(max(now-c.lastEvent, 0), maxClockStep)
	c.lastEvent = now
}

// Tick does what only the passing of time calls for.
func (c *Core) Tick(now time.Duration) {
	c.advanceClock(now)
	c.watchSSD()
	c.watchShared()
	c.memory.reap()
	c.proceed()
}

// proceed starts whatever an event has made possible.
func (c *Core) proceed() {
	c.startSSDJob()
	c.startSharedJobs()
	c.startFetches()
	c.startVerifications()
	c.startVerifyingInherited()
	c.reportDamaged()
	c.passCheckpoints()
}

// Retire asks the master to place nothing more here.
func (c *Core) Retire() {
	c.retiring = true
	c.effects.ReportDue = true
}

// MaxRepairWait is how long a node that is to stop waits for NeededForRepairs to end.
const MaxRepairWait = 10 * time.Second

// NeededForRepairs reports whether the master is restoring replicas, which may have to
// be copied from here. If so it retires the node, which tells the master to make haste.
func (c *Core) NeededForRepairs() bool {
	needed := c.link.repairing && c.memory.objects.Len() > 0
	if needed && !c.retiring {
		c.log(slog.LevelInfo, object.Memory, "waiting for the master to restore lost replicas, before stopping", nil)
		c.Retire()
	}
	return needed
}

// MaxWritesWait is how long a node that is to stop waits for EndWrites.
const MaxWritesWait = time.Second

// EndWrites retires a node that is to stop, and reports whether the writes and fetches that a master still wants
// are over. A node with no memory files, SSD or shared filesystem keeps nothing, so it is done at once.
func (c *Core) EndWrites() (done bool) {
	if c.memory.catalog == nil && !c.ssd.on && !c.shared.on() {
		return true
	}
	if !c.retiring {
		c.Retire()
	}
	return !c.Linked() || !c.memory.writing()
}

// BeginClose stops fetches and the reopening of disks. The caller then waits for
// the copies to disk that it wants finished, and calls Leave until it is done.
func (c *Core) BeginClose() { c.closing = true }

// Publishing reports whether copies to the shared filesystem are under way, or not yet reported.
// The master would later delete a file that it was never told of.
func (c *Core) Publishing() bool {
	isFile := func(change wire.Change) bool { return change.Tier == object.DFS }
	return c.shared.publishes.len() > 0 || c.Linked() && slices.ContainsFunc(c.link.report.Changes, isFile)
}

// Leave closes the SSD, refuses new objects, and erases some of those in memory.
// Once all are gone it returns true, and the next report tells the master so.
// With a Catalog they stay, for the next node.
func (c *Core) Leave() (done bool) {
	if !c.memory.close() {
		return false
	}
	// A master that hears of the leave takes every erasure for done. If one isn't,
	// the node just goes, and is waited out like any that is lost.
	if len(c.checkpoints) > 0 {
		c.Rejoin()
	}
	c.effects.CloseSSD = c.effects.CloseSSD || c.ssd.on
	c.releaseSSD()
	c.link.leaving = true
	c.effects.ReportDue = true
	return true
}

// Pending counts the writes, jobs and erasures that have begun and not ended.
// It falls to 0 on a node that is left alone.
func (c *Core) Pending() int {
	count := len(c.memory.writes) + len(c.memory.unfinished) + c.inheritance.pending() + len(c.checkpoints)
	count += c.shared.publishes.len() + len(c.shared.running)
	count += c.ssd.deletions.len() + c.shared.deletions.len() + c.shared.abandoned
	for tier := range object.TierCount {
		count += c.fetches[tier].len() + c.verifying[tier].len()
	}
	return count
}

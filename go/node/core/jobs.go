package core

import (
	"slices"
	"time"

	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

const (
	// maxParallelCopies is how many jobs of one queue run at once.
	maxParallelCopies = 8

	// minCopyRate, in bytes a second, gives a large object's copy its extra time.
	minCopyRate = 4 << 20
)

// A JobKind says what a Job does, and so which of its fields are set.
type JobKind uint8

// The kinds of job.
const (
	// OpenSSD opens the SSD's directory. It gives Synced, Epoch and SSD.
	OpenSSD JobKind = iota
	// ListSSD lists the next objects after After. It gives Metas and Next.
	ListSSD
	// DeleteFromSSD durably deletes Versions, and cancels their offloads.
	DeleteFromSSD
	// ClearSSD durably deletes everything.
	ClearSSD

	// OpenShared finds the cluster's directory at Dir, and checks that it takes
	// writes. It gives SharedID and Capacity. If it fails, SharedID is whichever is there.
	OpenShared
	// Publish writes Object's file in Dir.
	Publish
	// Unpublish durably deletes the files of Versions from Dir.
	Unpublish
	// Adopt passes every file in Dir to FoundFile.
	Adopt

	// Fetch fills Object's memory from Source within Timeout, and sets its checksums.
	Fetch
	// Verify reads all of Object's copy in Tier. It fails with NotFound or Corrupt
	// only if the fault is the copy's.
	Verify
	// VerifyInherited checks all of Objects in memory against their checksums. It gives Sound, even if it fails.
	VerifyInherited
)

// A Job is work that may wait for a disk or a peer. Its exported fields never change.
type Job struct {
	Kind     JobKind
	Object   Object
	Objects  []Object // without their Meta
	Versions []object.Version
	After    object.Version
	Dir      SharedDir
	Source   wire.Replica
	Tier     object.Tier
	Timeout  time.Duration

	deadline  time.Duration
	abandoned bool   // the core has gone on without it
	write     *write // of a Fetch
}

// A Result is how a Job ended.
type Result struct {
	Err error

	Synced object.Version // the SSD had carried out every removal up to this
	Epoch  uint64         // the highest that the SSD has met
	SSD    SSDStats

	Metas []string
	Next  object.Version // the After of the next job; zero at the end

	SharedID uint64
	Capacity uint64

	Sound []bool // for each of the job's Objects that it got to
}

// Finish takes in the end of a job.
func (c *Core) Finish(now time.Duration, job *Job, result Result) {
	c.advanceClock(now)
	switch job.Kind {
	case OpenSSD:
		c.finishOpenSSD(job, result)
	case ListSSD, DeleteFromSSD, ClearSSD:
		c.finishSSDJob(job, result)
	case OpenShared, Publish, Unpublish, Adopt:
		c.finishSharedJob(job, result)
	case Fetch:
		c.finishFetch(job, result.Err)
	case Verify:
		c.finishVerification(job, result.Err)
	case VerifyInherited:
		c.finishVerifyingInherited(job, result)
	}
	c.proceed()
}

func (c *Core) start(job *Job) { c.effects.Jobs = append(c.effects.Jobs, job) }

// copyTimeout is how long the copy of one object may take.
func (c *Core) copyTimeout(size uint64) time.Duration {
	return c.diskTimeout + time.Duration(size/minCopyRate)*time.Second
}

// A jobQueue runs jobs a few at a time, in order.
type jobQueue struct{ waiting, running []*Job }

func (q *jobQueue) len() int { return len(q.waiting) + len(q.running) }

// next returns the job whose turn it is, or nil. The caller then calls run or skip.
func (q *jobQueue) next() *Job {
	if len(q.waiting) == 0 || len(q.running) == maxParallelCopies {
		return nil
	}
	return q.waiting[0]
}

func (q *jobQueue) run() {
	q.running = append(q.running, q.waiting[0])
	q.skip()
}

func (q *jobQueue) skip() { q.waiting[0], q.waiting = nil, q.waiting[1:] }

func (q *jobQueue) end(job *Job) { q.running = without(q.running, job) }

// abandon gives up on all of q's jobs, and returns them.
func (q *jobQueue) abandon() []*Job {
	jobs := slices.Concat(q.running, q.waiting)
	for _, job := range jobs {
		job.abandoned = true
	}
	*q = jobQueue{}
	return jobs
}

func without(jobs []*Job, job *Job) []*Job {
	return slices.DeleteFunc(jobs, func(other *Job) bool { return other == job })
}

// names reports whether any of the jobs is about version.
func names(jobs []*Job, version object.Version) bool {
	return slices.ContainsFunc(jobs, func(job *Job) bool { return job.Object.Version == version })
}

package master

import (
	"fmt"
	"log/slog"
	"math"
	"os"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"mooncake_go/go/internal/cgroup"
	"mooncake_go/go/master/core"
	"mooncake_go/go/master/driver"
)

const (
	// coreShare of the memory that is free at the start goes to the core, less
	// reserveBytes. The rest is for connections, garbage and half-filled tables.
	coreShare    = 0.85
	reserveBytes = 64 << 20
	minCoreBytes = 8 << 20
	// The core's own count is an estimate. If the process passes highWater of a
	// limit all the same, the core is cut back, and below lowWater it is let go.
	highWater, lowWater = 0.9, 0.75
)

// A memoryGovernor keeps a master from dying at a limit on its memory.
type memoryGovernor struct {
	limits memoryUse
	budget uint64 // of the core
}

// memoryUse is the process's memory, in each of the ways that it can be limited.
type memoryUse [3]uint64

const (
	resident = iota
	writable
	addressSpace
)

func newMemoryGovernor() *memoryGovernor {
	g := &memoryGovernor{limits: memoryUse{
		resident:     min(cgroup.HostMemory(), cgroup.Memory.OfProcess()),
		writable:     rlimit(unix.RLIMIT_DATA),
		addressSpace: rlimit(unix.RLIMIT_AS),
	}}
	free := uint64(math.MaxInt64)
	for kind, used := range measureMemory() {
		free = min(free, g.limits[kind]-min(used, g.limits[kind]))
	}
	g.budget = uint64(max(coreShare*float64(free)-reserveBytes, minCoreBytes))
	slog.Debug("the index has a budget", "bytes", humanize.IBytes(g.budget))
	return g
}

// govern gives a core its budget, and returns the job that keeps an eye on it.
func (g *memoryGovernor) govern(d *driver.Driver) (check func()) {
	limit := func(bytes uint64) { d.Do(func(c *core.Core, _ core.Instant) { c.LimitMemory(bytes) }) }
	limit(g.budget)
	var cutAt float64 // the fullness at the last cut
	return func() {
		// Tables reuse their memory but never return it, so only further growth calls for a further cut.
		switch fullness := g.fullness(); {
		case fullness > max(highWater, cutAt+0.01):
			cutAt = fullness
			limit(min(max(driver.Get(d, (*core.Core).MemoryNeeded)/10*9, minCoreBytes), g.budget))
		case fullness < lowWater && cutAt > 0:
			cutAt = 0
			limit(g.budget)
		}
	}
}

// fullness is the largest share that the process uses of any of its limits.
func (g *memoryGovernor) fullness() (share float64) {
	for kind, used := range measureMemory() {
		share = max(share, float64(used)/float64(g.limits[kind]))
	}
	return share
}

// measureMemory gives zeros where there is no /proc.
func measureMemory() memoryUse {
	text, _ := os.ReadFile("/proc/self/statm")
	var size, pages, filePages, data, unused uint64
	_, _ = fmt.Sscan(string(text), &size, &pages, &filePages, &unused, &unused, &data)
	page := uint64(os.Getpagesize())
	return memoryUse{resident: (pages - filePages) * page, writable: data * page, addressSpace: size * page}
}

func rlimit(resource int) uint64 {
	limit := unix.Rlimit{Cur: unix.RLIM_INFINITY}
	_ = unix.Getrlimit(resource, &limit) // it fails only for a resource that is unknown
	return limit.Cur
}

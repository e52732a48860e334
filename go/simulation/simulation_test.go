// The simulation has one thread, so the race detector could only slow it.
//go:build !race

package simulation

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"mooncake_go/go/internal/failpoint"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 200, "how many seeds to run")
	duration  = flag.Duration("duration", 0, "run seeds for this long, instead of counting them")
	trace     = flag.Bool("trace", false, "run the first seed alone, and print all that happens")
)

// runSeeds runs seeds on every processor while more says so. It passes their results to take, one at a time.
func runSeeds(first uint64, more func(begun uint64) bool, take func(seed uint64, result Result)) {
	var (
		begun   atomic.Uint64
		mu      sync.Mutex
		workers sync.WaitGroup
	)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := begun.Add(1) - 1; more(n); n = begun.Add(1) - 1 {
				result := Run(first+n, nil)
				mu.Lock()
				take(first+n, result)
				mu.Unlock()
			}
		})
	}
	workers.Wait()
}

func TestSeeds(t *testing.T) {
	if *trace {
		require.NoError(t, Run(*firstSeed, os.Stdout).Err)
		return
	}
	const maxFailures = 20
	var failures atomic.Int64
	start, counts := time.Now(), map[string]int{}
	more := func(begun uint64) bool {
		return failures.Load() < maxFailures && (*duration == 0 && begun < *seeds || time.Since(start) < *duration)
	}
	runSeeds(*firstSeed, more, func(seed uint64, result Result) {
		counts["seeds"]++
		for name, count := range result.Counts {
			counts[name] += count
		}
		if result.Err != nil {
			failures.Add(1)
			t.Errorf("-seed=%d: %v", seed, result.Err)
		}
	})
	var summary []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		summary = append(summary, fmt.Sprintf("%s %d", name, counts[name]))
	}
	t.Logf("in %s: %s", time.Since(start).Round(time.Millisecond), strings.Join(summary, ", "))
	if counts["seeds"] < 100 {
		return
	}
	// Seeds in which nothing happens prove nothing.
	for _, name := range []string{
		"puts", "removals", "hits in memory", "hits in ssd", "hits in dfs", "fetches", "verifications", "drains",
		"repairs", "hot copies", "drains finished", "drains undone",
		"pauses", "SSDs turned off", "SSDs cleared", "bystander's calls",
		"prefetches", "promotions", "SSD copies of hot objects", "copies over budget", "changes during a listing",
		"removals by prefix", "removals of a session", "hits within a time limit",
		"objects taken over", "damaged objects taken over", "writes that outlive their node", "flushes", "events for routers",
	} {
		require.Positive(t, counts[name], name)
	}
	for _, f := range slices.Concat(diskFaults, hostFaults, clusterFaults) {
		require.Positive(t, counts[f.name], f.name)
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	digests := map[uint64]bool{}
	for seed := uint64(1); seed <= 8; seed++ {
		var first, second strings.Builder
		result := Run(seed, &first)
		require.Equal(t, result, Run(seed, &second))
		require.True(t, first.String() == second.String(), "the traces of seed %d differ", seed)
		require.Equal(t, result, Run(seed, nil), "tracing has changed the run")
		digests[result.Digest] = true
	}
	require.Len(t, digests, 8)
}

func TestPlantedBugsAreCaught(t *testing.T) {
	const maxSeeds = 1000
	for _, bug := range []struct {
		name   string
		point  failpoint.Point
		caught error
	}{
		{"a master that ignores tombstones", failpoint.IgnoreTombstones, ErrResurrected},
		{"nodes that keep no removals", failpoint.ForgetRemovals, ErrResurrected},
		{"nodes that acknowledge before their disks", failpoint.AcknowledgeEarly, ErrResurrected},
		{"a master that forgets time limits", failpoint.ForgetTimeLimits, ErrOutlived},
		{"removals that wait for every node", failpoint.WaitForEveryNode, ErrHeldUp},
		{"nodes that wait for disks for ever", failpoint.WaitForDisksForever, ErrHeldUp},
		{"a master that never repairs", failpoint.NeverRepair, ErrStuck},
		{"disks that stay off", failpoint.NeverReopenDisks, ErrStuck},
	} {
		t.Run(bug.name, func(t *testing.T) {
			defer bug.point.Enable()()
			var caught atomic.Bool
			runSeeds(1, func(begun uint64) bool { return begun < maxSeeds && !caught.Load() }, func(seed uint64, r Result) {
				if errors.Is(r.Err, bug.caught) {
					t.Logf("seed %d: %v", seed, r.Err)
					caught.Store(true)
				}
			})
			require.True(t, caught.Load(), "none of %d seeds has failed with %q", maxSeeds, bug.caught)
		})
	}
}

func TestAPutEvictsAboutItsOwnSize(t *testing.T) {
	for _, nodes := range []int{1, 8, 256} {
		worst, err := MeasureEviction(*firstSeed, nodes)
		require.NoError(t, err)
		require.Positive(t, worst)
		t.Logf("at %d nodes a put evicts at most %.1f times its size", nodes, worst)
	}
	defer failpoint.EvictAnywhere.Enable()()
	_, err := MeasureEviction(*firstSeed, 32)
	require.ErrorIs(t, err, ErrWasteful)
}

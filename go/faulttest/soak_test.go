package faulttest

import (
	"fmt"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"mooncake_go/go/internal/idle"
)

// usage is what a process holds, in the order of resources.
type usage [len(resources)]int

// resources says how far each may stray in a process that leaks nothing: pools
// keep spare connections, and the Go runtime and Pebble keep threads and memory.
var resources = [...]struct {
	name  string
	slack int
	// The race detector maps memory of its own, and never gives it back.
	upsetByRace bool
}{
	{"goroutines", 14, false}, {"descriptors", 14, false}, {"shared mappings", 4, false},
	{"mappings", 64, true}, {"MiB resident", 24, true},
}

func (u usage) String() string {
	var counts []string
	for i, r := range resources {
		counts = append(counts, fmt.Sprint(u[i], " ", r.name))
	}
	return strings.Join(counts, ", ")
}

var (
	goroutines = regexp.MustCompile(goroutinesLine + ` (\d+)\n`)
	resident   = regexp.MustCompile(`VmRSS:\s*(\d+)`)
)

func (p *process) usage() usage {
	answers := func() [][]string { return goroutines.FindAllStringSubmatch(p.log(), -1) }
	before := len(answers())
	p.signal(syscall.SIGUSR1)
	eventually(p.t, p.name+" has counted its goroutines", func() bool { return len(answers()) > before })
	proc := fmt.Sprintf("/proc/%d/", p.running.Process.Pid)
	read := func(name string) string {
		text, err := os.ReadFile(proc + name)
		require.NoError(p.t, err)
		return string(text)
	}
	number := func(match []string) int {
		n, err := strconv.Atoi(match[1])
		require.NoError(p.t, err)
		return n
	}
	descriptors, err := os.ReadDir(proc + "fd")
	require.NoError(p.t, err)
	// Pebble's tables come and go with its compactions.
	descriptors = slices.DeleteFunc(descriptors, func(d os.DirEntry) bool {
		target, _ := os.Readlink(proc + "fd/" + d.Name()) // it may have been closed since
		return strings.HasSuffix(target, ".sst")
	})
	maps := read("maps")
	return usage{
		number(answers()[before]), len(descriptors), strings.Count(maps, "memfd:"), strings.Count(maps, "\n"),
		number(resident.FindStringSubmatch(read("status"))) >> 10,
	}
}

// excess names the resources in which u is above early by more than their slack.
func (u usage) excess(early usage) (names []string) {
	for i, r := range resources {
		if u[i] > early[i]+r.slack && (!r.upsetByRace || !raceDetector()) {
			names = append(names, r.name)
		}
	}
	return names
}

// The peers of a master, a node and a client keep dying and coming back, and
// those three must hold no more at the end than they did early on.
func TestSoak(t *testing.T) {
	t.Parallel()
	const rounds = 16 // more than the slack, so that one leak in each shows
	c := startCluster(t, bare, os.Args[0], "--tombstone_ttl=10", noExpiry)
	c.startLoad(os.Args[0])
	// The client shares memory with the node that dies, and the node with the client that does.
	survivors, victims := []*process{c.leader(), c.nodes[0], c.clients[1]}, []*process{c.nodes[1], c.clients[0]}
	// Pools grow with the calls in flight, so only a serial client is there when we count.
	serial, others := c.clients[1], slices.Delete(slices.Clone(c.clients), 1, 2)
	serial.env = append(serial.env, serialVariable+"=1")
	restart(serial)
	churn := func(rounds int, least time.Duration, count func()) {
		done := 0
		for start := time.Now(); done < rounds || time.Since(start) < least; done++ {
			restart(victims...)
			c.settle()
		}
		t.Logf("after %d rounds:", done)
		for _, p := range others {
			p.stop()
		}
		count()
		for _, p := range others {
			p.start()
		}
		c.settle()
	}
	early := map[*process]usage{}
	churn(rounds/4, *duration/4, func() {
		for _, p := range survivors {
			early[p] = p.usage()
			t.Logf("%s has %v", p.name, early[p])
		}
	})
	churn(rounds, *duration*3/4, func() {
		for _, p := range survivors {
			late := p.usage()
			limit := time.Now().Add(2*idle.Timeout + waitTimeout) // the last repairs leave connections in pools
			for ; late.excess(early[p]) != nil && time.Now().Before(limit); late = p.usage() {
				time.Sleep(100 * time.Millisecond) // it may not have noticed yet that its peers are gone
			}
			t.Logf("%s has %v", p.name, late)
			require.Empty(t, late.excess(early[p]), p.name)
		}
	})
	require.NoError(t, check(c.finish()))
}

func raceDetector() bool {
	info, _ := debug.ReadBuildInfo()
	return info != nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

package core

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

// lasting is a Segment, with a Catalog that is never written, for objects that are already there.
type lasting struct {
	roomless
	Catalog
	freed []object.Stamp
}

func (*lasting) Meta(object.Stamp) string  { return "meta" }
func (s *lasting) Free(stamp object.Stamp) { s.freed = append(s.freed, stamp) }

// heir returns a core that has taken over the stamps from 1 to count, and joined a master.
func heir(t *testing.T, count int) (*Core, *lasting) {
	files := new(lasting)
	c := New(0, Config{Segment: files, Catalog: files})
	c.TakeOver(Legacy{ObjectCount: count})
	for n := range uint64(count) {
		c.Inherit(object.Version{Epoch: 1, Counter: n}, object.Stamp(n+1))
	}
	join(t, c)
	return c, files
}

func join(t *testing.T, c *Core) {
	c.Join()
	require.NoError(t, c.Joined(0, &wire.Joined{Epoch: 1}))
}

// list takes reports for as long as they are due. It returns their stamps, and the job that has started, if any.
func list(t *testing.T, c *Core) (stamps []object.Stamp, job *Job) {
	for {
		effects := c.TakeEffects()
		if len(effects.Jobs) > 0 {
			job = effects.Jobs[0]
		}
		if !effects.ReportDue {
			return stamps, job
		}
		report, err := c.NextReport(0)
		require.NoError(t, err)
		for _, change := range report.Changes {
			stamps = append(stamps, change.Stamp)
		}
	}
}

func TestTheInventoryListsOnlyWhatHasBeenVerified(t *testing.T) {
	c, files := heir(t, objectsPerStep+2)
	listed, first := list(t, c)
	require.Empty(t, listed)

	sound := slices.Repeat([]bool{true}, objectsPerStep)
	sound[0] = false
	c.Finish(0, first, Result{Sound: sound})
	listed, second := list(t, c)
	require.Len(t, listed, objectsPerStep-1)
	require.NotContains(t, listed, object.Stamp(1))
	require.Equal(t, []object.Stamp{1}, files.freed)

	join(t, c) // the next master is told the same, and nothing is read twice
	again, job := list(t, c)
	require.Equal(t, listed, again)
	require.Nil(t, job)
	require.Equal(t, listingMemory, c.link.phase)

	c.Finish(0, second, Result{Sound: []bool{true, false}})
	listed, job = list(t, c)
	require.Equal(t, []object.Stamp{objectsPerStep + 1}, listed)
	require.Nil(t, job)
	require.Equal(t, serving, c.link.phase)
	require.Zero(t, c.Pending())
}

func TestAFaultInVerifyingCostsOnlyTheObjectsThatWereNotRead(t *testing.T) {
	c, files := heir(t, 3)
	_, job := list(t, c)
	c.Finish(0, job, Result{Err: object.Internal, Sound: []bool{false, true}})
	require.Equal(t, object.Internal, c.effects.Logs[0].Cause)
	listed, _ := list(t, c)
	require.Equal(t, []object.Stamp{2}, listed)
	require.Equal(t, []object.Stamp{1, 3}, files.freed)
	require.Equal(t, serving, c.link.phase)
}

func TestANodeThatClosesWhileItVerifiesLeavesAllToTheNext(t *testing.T) {
	c, files := heir(t, 2)
	_, job := list(t, c)
	c.Finish(0, job, Result{Err: object.Closed})
	c.BeginClose()
	require.True(t, c.Leave())
	require.Empty(t, files.freed)
}

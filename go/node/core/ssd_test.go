package core

import (
	"testing"

	"github.com/stretchr/testify/require"

	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

// roomless is a Segment for objects that are already there.
type roomless struct{ Segment }

func (roomless) Capacity() uint64         { return 1 << 20 }
func (roomless) Size(object.Stamp) uint64 { return 1 }

func TestAnOffloadIsRefusedUntilTheSSDHasBeenCleared(t *testing.T) {
	c, version := New(0, Config{Segment: roomless{}, Catalog: new(lasting)}), object.Version{Epoch: 1, Counter: 1}
	c.TakeOver(Legacy{Synced: object.Version{Epoch: 1, Counter: 2}})
	c.Inherit(version, 1)
	c.AttachSSD(0)
	c.Tick(0)
	c.Finish(0, c.TakeEffects().Jobs[0], Result{}) // an SSD that has missed removals
	c.Join()
	require.ErrorIs(t, c.Joined(0, &wire.Joined{Epoch: 1, Discard: true}), ErrRejoin)
	clearing := c.TakeEffects().Jobs[0]
	require.Equal(t, ClearSSD, clearing.Kind)
	c.Join()
	require.NoError(t, c.Joined(0, &wire.Joined{Epoch: 1}))

	offload := &wire.Commands{Commands: []wire.Command{{Version: version, Action: wire.Offload}}}
	require.NoError(t, c.Execute(0, offload))
	require.Empty(t, c.TakeEffects().Offloads)
	require.Equal(t, wire.Packed[wire.Change]{{Tier: object.SSD, Lost: 1}}, c.link.report.Changes)

	c.Finish(0, clearing, Result{})
	require.NoError(t, c.Execute(0, offload))
	require.Len(t, c.TakeEffects().Offloads, 1)
}

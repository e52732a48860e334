package memfiles

import (
	"testing"

	"github.com/stretchr/testify/require"

	"mooncake_go/go/internal/guest"
	"mooncake_go/go/storage/pagefile/pagetest"
)

func BenchmarkTakeOver(b *testing.B) {
	const count, size, segmentBytes = 250_000, 4296, 1100 << 20
	dir := pagetest.MemoryDir(b)
	m, _, err := Open(guest.Deadline{}, dir, segmentBytes)
	require.NoError(b, err)
	for n := range uint64(count) {
		put(b, m, n, size)
	}
	m.Close()
	for b.Loop() {
		m, left, err := Open(guest.Deadline{}, dir, segmentBytes)
		require.NoError(b, err)
		require.Len(b, left.objects, count)
		b.StopTimer()
		m.Close()
		b.StartTimer()
	}
}

package cgroup

import (
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheLowestLimitOfACgroupAndItsAncestorsCounts(t *testing.T) {
	mount := t.TempDir()
	for name, text := range map[string]string{
		"memory.max":                           "3000\n",
		"system.slice/memory.max":              "1000\n",
		"system.slice/kv.service/memory.max":   "max\n",
		"memory/docker/memory.limit_in_bytes":  "2000\n",
		"memory/another/memory.limit_in_bytes": "10\n",
		"hugetlb/hugetlb.2MB.limit_in_bytes":   "4000\n",
		"system.slice/hugetlb.2MB.max":         "500\n",
	} {
		path := filepath.Join(mount, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	}
	for memberships, want := range map[string]uint64{
		"0::/system.slice/kv.service\n":          1000,
		"0::/a/path/that/only/the/host/has\n":    3000,
		"5:cpu:/another\n4:memory:/docker/abc\n": 2000,
		"":                                       math.MaxUint64,
	} {
		require.Equal(t, want, Memory.lowest(mount, memberships), memberships)
	}
	require.EqualValues(t, 3000, Memory.topmost(mount))
	require.EqualValues(t, 4000, HugePages("2MB").topmost(mount))
	require.EqualValues(t, 500, HugePages("2MB").lowest(mount, "0::/system.slice/kv.service\n"))
}

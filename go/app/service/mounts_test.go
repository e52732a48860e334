package service

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"mooncake_go/go/client"
	"mooncake_go/go/protocol/object"
)

// lateSegments read the file to be mounted, after something else has happened.
type lateSegments struct {
	Segments
	meanwhile func()
}

func (s lateSegments) Mount(_ *client.Caller, path string, _, _ uint64) (string, error) {
	s.meanwhile()
	text, err := os.ReadFile(path)
	return string(text), err
}

func TestTheFileThatWasCheckedIsMountedThoughALinkTakesItsPlace(t *testing.T) {
	path := filepath.Join(t.TempDir(), "segment")
	require.NoError(t, os.WriteFile(path, []byte("checked"), 0o600))
	m := &mounts{kinds: map[string]kind{}}
	m.Segments = lateSegments{meanwhile: func() {
		require.NoError(t, os.Remove(path))
		require.NoError(t, os.Symlink("/proc/version", path))
	}}
	mounted, err := m.mount(path, extent{Size: 1})
	require.NoError(t, err)
	require.Equal(t, "checked", mounted)
}

func TestMemoryThatHasNoPathIsNotMounted(t *testing.T) {
	fd, err := unix.MemfdCreate("a segment", unix.MFD_CLOEXEC)
	require.NoError(t, err)
	defer func() { require.NoError(t, unix.Close(fd)) }()
	_, err = new(mounts).mount(fmt.Sprintf("/proc/self/fd/%d", fd), extent{Size: 1})
	require.ErrorIs(t, err, object.Denied)
}

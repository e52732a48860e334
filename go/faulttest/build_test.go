package faulttest

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// An edit replaces text, which must be there once, in a file under go/.
type edit struct{ file, old, new string }

// build returns this test's program as it is with edits to the store's source.
func build(t *testing.T, edits ...edit) string {
	dir, replace := t.TempDir(), map[string]string{}
	for _, e := range edits {
		original, err := filepath.Abs(filepath.Join("..", e.file))
		require.NoError(t, err)
		latest, edited := replace[original], filepath.Join(dir, strings.ReplaceAll(e.file, "/", "-"))
		if latest == "" {
			latest = original
		}
		source, err := os.ReadFile(latest)
		require.NoError(t, err)
		require.Equal(t, 1, strings.Count(string(source), e.old), "%s must have %q once", e.file, e.old)
		require.NoError(t, os.WriteFile(edited, []byte(strings.Replace(string(source), e.old, e.new, 1)), 0o600))
		replace[original] = edited
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	require.NoError(t, err)
	overlayPath, program := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "program")
	require.NoError(t, os.WriteFile(overlayPath, overlay, 0o600))
	command := exec.Command("go", "test", "-c", "-vet=off", "-ldflags=-s -w", "-overlay", overlayPath, "-o", program)
	if raceDetector() { // so that the packages which are not edited are in the cache
		command.Args = append(command.Args, "-race")
	}
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return program
}

func raceDetector() bool {
	info, _ := debug.ReadBuildInfo()
	return info != nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

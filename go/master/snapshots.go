package master

import (
	"log/slog"
	"time"
)

// SnapshotConfig says what a master keeps on its disk.
type SnapshotConfig struct {
	// Dir, if set, has the snapshots and, unless etcd does, the journal.
	Dir      string
	Interval time.Duration // 0 takes none
	Keep     int
	Restore  bool
}

func (m *reign) snapshot() {
	m.saving.Lock()
	defer m.saving.Unlock()
	if m.ended() {
		return
	}
	start := time.Now()
	if err := m.snapshots.Save(m.catalog.Issue(), m.catalog.Snapshot(), m.config.Snapshots.Keep); err != nil {
		m.process.failedSnapshots.Inc()
		slog.Error("can't take a snapshot", "cause", err)
		return
	}
	m.process.snapshots.Inc()
	m.process.snapshotTimes.Observe(float64(time.Since(start).Milliseconds()))
	slog.Info("took a snapshot", "in", time.Since(start).Round(time.Millisecond))
}

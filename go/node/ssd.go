package node

import (
	"log/slog"
	"strings"

	"mooncake_go/go/bucket"
	"mooncake_go/go/guest"
	"mooncake_go/go/object"
	"mooncake_go/go/transport"
)

func (n *Node) openSSD() (err error) {
	if n.config.SSD == nil {
		return nil
	}
	config := *n.config.SSD
	config.Stored = func(metas []string) { n.news.gained(object.SSD, 0, metas...) }
	config.Lost = func(metas []string) { n.news.lost(object.SSD, metas...) }
	config.Evicted = func(e bucket.Eviction) { n.news.evictedBucket(e.Age) }
	if n.ssd, err = bucket.Open(config); err != nil {
		return err
	}
	n.epoch, n.synced = n.ssd.HighestEpoch(), n.ssd.Synced()
	return nil
}

// closeDisks finishes the copies that are due, and reports whether all have ended.
func (n *Node) closeDisks() bool {
	idle := n.copiers.close()
	if n.ssd != nil {
		if err := n.ssd.Close(); err != nil {
			slog.Warn("can't close the SSD tier cleanly", "cause", err)
		}
	}
	return idle
}

// lend returns an object for a disk to copy, if it is in memory.
func (m *memory) lend(version object.Version) (bucket.Object, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	held, ok := m.objects[version]
	if !ok {
		return bucket.Object{}, false
	}
	size := m.segment.Size(held.stamp)
	allocation, _ := m.segment.Find(held.stamp, size)
	payload, _ := allocation.Append(nil, object.Range{Length: size})
	sums := append([]uint64(nil), allocation.Sums...)
	return bucket.Object{Meta: held.meta, Sums: sums, Payload: payload, Intact: allocation.Intact}, true
}

// offload needs no answer for an object that is gone: the master knows, or is about to.
func (n *Node) offload(version object.Version, hurry bool) {
	o, ok := n.memory.lend(version)
	switch {
	case !ok:
	case n.ssd == nil:
		n.news.lost(object.SSD, o.Meta)
	default:
		if n.ssd.Offload(o); hurry {
			n.ssd.Hurry()
		}
	}
}

type stored struct {
	*bucket.Reader
	sums []uint64
}

func (s stored) Sums() []uint64 { return s.sums }
func (s stored) Close()         { _ = s.Reader.Close() } // it was only read

func (n *Node) openStored(version object.Version, size uint64) (stored, error) {
	if n.ssd == nil {
		return stored{}, object.NotFound
	}
	reader, err := n.ssd.Get(version)
	if err != nil {
		return stored{}, err
	}
	s := stored{Reader: reader}
	if s.sums, err = reader.Sums(); err == nil && reader.Size() != size {
		err = object.NotFound
	}
	if err != nil {
		s.Close()
	}
	return s, err
}

// OpenStored implements transport.Host.
func (n *Node) OpenStored(version object.Version, size uint64) (transport.Stored, error) {
	return n.openStored(version, size)
}

// promote copies an object from SSD into memory. The write begins here, in
// the order of commands, so that a later Drop finds it.
func (n *Node) promote(version object.Version, encoded string) {
	m, encoded := n.memory, strings.Clone(encoded)
	meta, err := object.ParseMeta(encoded)
	m.mu.Lock()
	begun := err == nil && m.begin(version)
	m.mu.Unlock()
	if !begun {
		n.news.lost(object.Memory, encoded)
		return
	}
	n.copiers.add(func() {
		m.mu.Lock()
		stamp, _ := m.allocate(guest.After(roomPatience), version, meta.Size)
		m.mu.Unlock()
		if stamp == 0 {
			n.news.lost(object.Memory, encoded)
			return
		}
		sums := n.load(version, stamp, meta.Size)
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.finish(version, sums) && m.keep(version, encoded) {
			n.news.gained(object.Memory, stamp, encoded)
		} else {
			n.news.lost(object.Memory, encoded)
		}
	})
}

// load fills an allocation from SSD, and returns its checksums: none if it fails.
func (n *Node) load(version object.Version, stamp object.Stamp, size uint64) []uint64 {
	s, err := n.openStored(version, size)
	if err != nil {
		return nil
	}
	defer s.Close()
	whole := object.Range{Length: size}
	allocation, _ := n.memory.segment.Find(stamp, size)
	if into, _ := allocation.Append(nil, whole); s.ReadInto([]object.Range{whole}, into) != nil {
		return nil
	}
	return s.sums
}

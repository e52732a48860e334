package node

import (
	"log/slog"
	"runtime"
	"time"

	"mooncake_go/go/internal/guest"
	"mooncake_go/go/node/core"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/storage/memfiles"
	"mooncake_go/go/transport"
)

const (
	// scrubInterval is how long freed room has to be reused, which spares zeroing it.
	scrubInterval = 10 * time.Second
	// lastScrubTimeout bounds the zeroing that a closing node does.
	lastScrubTimeout = 5 * time.Second
	// bytesPerVerifier is what repays another thread. Among small objects the master is the slower, and needs the core.
	bytesPerVerifier = 8 << 20
)

// takeOver gives the node the memory in Config.MemoryDir, and a core that has what was left there.
func (n *Node) takeOver(d guest.Deadline, config core.Config) error {
	if _, ok := n.config.Fabric.(transport.MemoryOwner); ok {
		return object.Errorf(object.Unsupported, "a memory path can't be used with %s, which allocates the segment itself",
			n.config.Fabric.Name())
	}
	files, left, err := memfiles.Open(d, n.config.MemoryDir, n.config.SegmentBytes)
	if err != nil {
		return err
	}
	if wanted := n.config.HugePageBytes; wanted != 0 && wanted != files.PageBytes() {
		slog.Warn("MC_STORE_USE_HUGEPAGE is set, but the memory path is not on a hugetlbfs of such pages",
			"dir", n.config.MemoryDir, "page_bytes", files.PageBytes(), "wanted", wanted)
	}
	config.Segment, config.Catalog = files, files
	n.files, n.segment, n.core = files, files.Segment, core.New(0, config)
	n.core.TakeOver(core.Legacy{
		ObjectCount: left.Len(),
		Unfinished:  left.Unfinished,
		Synced:      left.Synced,
		Removals:    left.Removals,
		Forgotten:   left.Forgotten,
	})
	for o := range left.Objects {
		n.core.Inherit(o.Version, o.Stamp)
	}
	if !n.freeUnfinished() {
		n.workers.Go("waiting for an earlier node's clients", func() { n.every(guest.PollInterval, n.freeUnfinished) })
	}
	n.workers.Go("zeroing freed memory", func() {
		n.every(scrubInterval, func() bool {
			files.Scrub(n.closed.Load)
			return false
		})
	})
	return nil
}

// verifyInherited reports which objects match their checksums. One that was not yet checksummed fails.
func (n *Node) verifyInherited(objects []core.Object) (sound []bool, err error) {
	var bytes uint64
	for _, o := range objects {
		bytes += o.Size
	}
	verifiers := min(runtime.GOMAXPROCS(0), 1+int(bytes/bytesPerVerifier))
	sound = make([]bool, len(objects))
	n.gate.Pass(func() {
		err = guest.Parallel(guest.Deadline{}, verifiers, len(objects), func(i int) {
			o := objects[i]
			allocation, found := n.segment.Find(o.Stamp, o.Size)
			sound[i] = found && !n.closed.Load() && allocation.Sound(o.Size)
		})
	})
	if n.closed.Load() {
		return nil, object.Closed
	}
	return sound, err
}

// freeUnfinished frees the writes that an earlier node had under way, unless a client could still touch them.
func (n *Node) freeUnfinished() (done bool) {
	if n.segment.EarlierClients() {
		return false
	}
	n.update((*core.Core).FreeUnfinished)
	return true
}

// scrubLast zeroes what was freed since the last scrub, as no node may come to do it.
func (n *Node) scrubLast() {
	if n.files != nil {
		d := guest.After(lastScrubTimeout)
		n.files.Scrub(func() bool { return d.Expired() != nil })
	}
}

func (n *Node) closeSegment() {
	if n.files != nil {
		n.files.Close()
	} else {
		n.segment.Close()
	}
}

package node

import (
	"time"

	"mooncake_go/go/internal/guest"
	"mooncake_go/go/node/core"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
	"mooncake_go/go/storage/ssd"
	"mooncake_go/go/transport"
	"mooncake_go/go/transport/transfer"
)

// start runs a job in the background. Nothing waits for its goroutine, which a
// disk may keep for ever: the core has the deadlines. disk is the SSD, if that is on.
func (n *Node) start(job *core.Job, disk *disk) {
	guest.Go("a node's job", func() {
		if job.Kind == core.OpenSSD {
			n.openSSD(job)
			return
		}
		var result core.Result
		result.Err = guest.Contain("a node's job", func() error { return n.run(job, disk, &result) })
		n.update(func(c *core.Core) { c.Finish(n.now(), job, result) })
	})
}

func (n *Node) run(job *core.Job, disk *disk, result *core.Result) (err error) {
	switch job.Kind {
	case core.ListSSD:
		result.Metas, result.Next, err = disk.store.List(job.After)
		return err
	case core.DeleteFromSSD:
		return disk.store.Delete(job.Versions)
	case core.ClearSSD:
		return disk.store.Clear()
	case core.Fetch:
		return n.fetch(job, disk)
	case core.Verify:
		return n.verify(job, disk)
	case core.VerifyInherited:
		result.Sound, err = n.verifyInherited(job.Objects)
		return err
	}
	return n.runShared(job, result)
}

func (n *Node) verify(job *core.Job, disk *disk) error {
	switch o := job.Object; job.Tier {
	case object.Memory:
		return n.verifyMemory(o)
	case object.SSD:
		return disk.verify(o)
	default:
		return dirOf(job).Verify(o.Version, o.Size)
	}
}

// fetch copies an object into memory, from another node or from a disk. It can
// hold the gate, because a read ends at its deadline, or as soon as the node closes.
func (n *Node) fetch(job *core.Job, disk *disk) error {
	var err error = object.Closed
	n.gate.Pass(func() {
		o := job.Object
		whole := object.Range{Length: o.Size}
		allocation, _ := n.segment.Find(o.Stamp, o.Size)
		into, _ := allocation.Append(nil, whole)
		read := transport.Read{Version: o.Version, Size: o.Size, Ranges: []object.Range{whole}, Into: into.Cursor()}
		err = n.readReplica(guest.Deadline{At: time.Now().Add(job.Timeout), Closed: &n.closed}, job.Source, read, disk)
		if err == nil {
			copy(allocation.Sums, allocation.Checksums(o.Size))
		}
	})
	return err
}

// readReplica reads as a client does, but doesn't ask itself for the loan of its own SSD's files.
func (n *Node) readReplica(d guest.Deadline, source wire.Replica, read transport.Read, disk *disk) error {
	if source.Tier == object.SSD && source.Node == n.member.ID {
		reads := []transport.Read{read}
		new(transport.Files).Read(d, reads, 1, func(int, transport.Read) (*ssd.Reader, error) {
			return disk.open(read.Version, read.Size)
		})
		return reads[0].Err
	}
	fetches := []transfer.Fetch{{Read: read, Replicas: []wire.Replica{source}}}
	n.peers.Read(d, fetches)
	return fetches[0].Err
}

package simulation

import (
	"cmp"
	"slices"
	"time"

	nodecore "mooncake_go/go/node/core"
	"mooncake_go/go/protocol/object"
)

// runJob does a job of the node's core. store is the SSD as it was when the job began.
func (n *node) runJob(t *task, job *nodecore.Job, store *ssdStore) {
	var result nodecore.Result
	var opened *ssdStore
	switch job.Kind {
	case nodecore.OpenSSD:
		opened, result = n.openSSD(t)
	case nodecore.ListSSD:
		result = store.list(t, job.After)
	case nodecore.DeleteFromSSD:
		result.Err = store.delete(t, job.Versions)
	case nodecore.ClearSSD:
		n.world.counts["SSDs cleared"]++
		result.Err = store.clear(t)
	case nodecore.OpenShared:
		result = n.openShared(t, job.Dir)
	case nodecore.Publish:
		result.Err = n.publish(t, job)
	case nodecore.Unpublish:
		result.Err = n.unpublish(t, job)
	case nodecore.Adopt:
		result.Err = n.adopt(t, job)
	case nodecore.Fetch:
		result.Err = n.fetch(t, job)
	case nodecore.Verify:
		result.Err = n.verify(t, job, store)
	case nodecore.VerifyInherited:
		result.Sound = n.verifyInherited(t, job.Objects)
	}
	n.update(func(c *nodecore.Core) {
		c.Finish(t.now, job, result)
		if opened != nil && c.SSDOn() {
			n.store = opened
			n.reportsOn.broadcast()
		}
	})
	if opened != nil && n.store != opened {
		opened.abandon()
	}
}

func (n *node) openShared(t *task, dir nodecore.SharedDir) nodecore.Result {
	m := n.host.mount
	if err := m.awaitWrite(t); err != nil {
		return nodecore.Result{Err: err}
	}
	fs := m.visible()
	if dir.ID == 0 && len(fs.marks) == 0 && dir.Unclaimed {
		fs.marks = append(fs.marks, t.random.Uint64()|1)
	}
	var found uint64
	if len(fs.marks) > 0 {
		found = slices.Min(fs.marks)
	}
	_, err := m.find(cmp.Or(dir.ID, found))
	return nodecore.Result{Err: err, SharedID: found, Capacity: 1 << 30}
}

// changeShared applies a change to the shared filesystem, once the mount has taken it.
func (n *node) changeShared(t *task, dir nodecore.SharedDir, apply func(files)) error {
	m := n.host.mount
	fs, err := m.find(dir.ID)
	if err == nil {
		err = m.awaitWrite(t)
	}
	if err == nil {
		apply(fs.files)
	}
	return err
}

func (n *node) publish(t *task, job *nodecore.Job) error {
	o := job.Object
	v, err := n.segment.read(t, o.Stamp, t.upTo(time.Millisecond))
	if err != nil {
		return err
	}
	return n.changeShared(t, job.Dir, func(f files) { f[o.Version] = file{o.Meta, n.host.mount.store(v)} })
}

func (n *node) unpublish(t *task, job *nodecore.Job) error {
	return n.changeShared(t, job.Dir, func(f files) {
		for _, version := range job.Versions {
			delete(f, version)
		}
	})
}

func (n *node) adopt(t *task, job *nodecore.Job) error {
	m := n.host.mount
	fs, err := m.find(job.Dir.ID)
	if err != nil {
		return err
	}
	for _, version := range fs.files.versions() {
		found, exists := fs.files[version]
		m.awaitRead(t, forever)
		if exists {
			n.update(func(c *nodecore.Core) { c.FoundFile(job, found.meta) })
		}
	}
	return nil
}

func (n *node) fetch(t *task, job *nodecore.Job) error {
	n.world.counts["fetches"]++
	cells := n.segment.find(job.Object.Stamp)
	v, err := n.world.readReplica(t, t.now+job.Timeout, n.host.mount, n.sharedID, job.Source, job.Object.Version)
	n.segment.fill(cells, v)
	return err
}

func (n *node) verify(t *task, job *nodecore.Job, store *ssdStore) (err error) {
	n.world.counts["verifications"]++
	switch o := job.Object; job.Tier {
	case object.Memory:
		_, err = n.segment.read(t, o.Stamp, t.upTo(time.Millisecond))
	case object.SSD:
		_, err = store.read(t, o.Version)
	default:
		_, err = n.host.mount.read(t, forever, job.Dir.ID, o.Version)
	}
	return err
}

package bucket

import (
	"errors"
	"slices"
	"time"

	"mooncake_go/go/object"
	"mooncake_go/go/pagefile"
)

const (
	// batchBytes is the most that one commit covers, unless it is one object.
	// Puts may be waiting for the first of it to be Stored.
	batchBytes = 128 << 20

	// minBuckets fit any quota, so that an eviction takes a small share of it.
	minBuckets = 8
)

// An openBucket is being filled, and is pinned meanwhile. Each retention class
// has its own, so that no bucket mixes them.
type openBucket struct {
	*bucket
	file    *pagefile.File
	end     uint64 // where the next batch starts
	written int    // objects, deleted ones too
}

// writeLoop writes the queue in batches. A batch is appended to a bucket and
// synced, and then committed by syncing its records to the .meta file.
func (s *Store) writeLoop() {
	var sealTime <-chan time.Time
	for {
		select {
		case <-s.wake:
			s.writeWhile(s.urgent)
			if sealTime == nil {
				sealTime = time.After(s.config.SealDelay)
			}
		case <-sealTime:
			sealTime = nil
			s.writeAll()
		case done := <-s.flushes:
			sealTime = nil
			s.writeAll()
			close(done)
		case <-s.closing:
			s.writeAll()
			return
		}
	}
}

func (s *Store) writeAll() {
	s.writeWhile(func() bool { return true })
	for class := range object.ClassCount {
		s.sealAndClose(class)
	}
}

// writeWhile writes a batch of each class in turn, while there are any and
// wanted, which is called under mu, says so.
func (s *Store) writeWhile(wanted func() bool) {
	for {
		var classes []object.Class
		s.locked(func() {
			for class, jobs := range slices.Backward(s.queue.waiting[:]) {
				if len(jobs) > 0 && wanted() {
					classes = append(classes, object.Class(class))
				}
			}
			if len(classes) == 0 && len(s.queue.pending) == 0 {
				s.queue.hurried = false
			}
		})
		if len(classes) == 0 {
			return
		}
		for _, class := range classes {
			s.writeBatch(class)
		}
	}
}

func (s *Store) writeBatch(class object.Class) {
	jobs, full := s.takeBatch(class)
	if len(jobs) > 0 && (s.abandoned.Load() || !s.changing(func() { jobs = s.admit(class, jobs) })) {
		s.lose(jobs...)
		jobs = nil
	}
	if len(jobs) > 0 && !s.write(s.open[class], jobs) {
		full = true
	}
	if full {
		s.sealAndClose(class)
	}
}

// takeBatch takes the next jobs that fit the class's open bucket, or a new one,
// and reports whether that is then full.
func (s *Store) takeBatch(class object.Class) (jobs []*job, full bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maxBytes := min(s.config.BucketBytes, s.stats.CapacityBytes/minBuckets)
	maxKeys := int(min(uint64(s.config.BucketKeys), max(1, s.config.MaxKeys/minBuckets)))
	start, written := uint64(pagefile.HeaderBytes), 0
	if o := s.open[class]; o != nil {
		if o.gone {
			return nil, true
		}
		start, written = o.dataBytes, o.written
	}
	waiting := &s.queue.waiting[class]
	for end := start; len(*waiting) > 0 && end-start < batchBytes && !full; {
		if j := (*waiting)[0]; !j.retired {
			end = pagefile.Place(end, j.extent.Version, j.extent.Size).End()
			if pagefile.RoundUp(end) > maxBytes && written > 0 {
				return jobs, true
			}
			jobs = append(jobs, j)
			written++
			full = written >= maxKeys || pagefile.RoundUp(end) >= maxBytes
		}
		(*waiting)[0], *waiting = nil, (*waiting)[1:]
	}
	return jobs, full
}

// admit settles the jobs that are already stored or have no room, and returns the
// rest, placed in the class's open bucket and counted against the quota.
func (s *Store) admit(class object.Class, jobs []*job) []*job {
	if jobs = s.dropStored(jobs); len(jobs) == 0 {
		return nil
	}
	if !s.reserve(class, jobs) {
		for other := range object.ClassCount {
			s.seal(other) // only then can it be evicted
			s.closeBucket(other)
		}
		if !s.reserve(class, jobs) {
			s.locked(func() { s.stats.RefusedObjects += uint64(len(jobs)) })
			s.lose(jobs...)
			return nil
		}
	}
	if s.open[class] == nil {
		if err := s.openBucket(class); err != nil {
			s.lose(jobs...)
			s.writeFailed("creating a bucket", err)
			return nil
		}
	}
	o := s.open[class]
	grown := o.summary
	grown.dataBytes = pagefile.RoundUp(jobs[len(jobs)-1].extent.End())
	s.locked(func() { s.table.update(o.bucket, grown) })
	o.written += len(jobs)
	return jobs
}

func (s *Store) dropStored(jobs []*job) (rest []*job) {
	versions := make([]object.Version, len(jobs))
	for i, j := range jobs {
		versions[i] = j.extent.Version
	}
	found, err := s.locate(versions)
	if err != nil {
		s.lose(jobs...)
		return nil
	}
	var stored []*job
	for _, j := range jobs {
		if _, ok := found[j.extent.Version]; ok {
			stored = append(stored, j)
		} else {
			rest = append(rest, j)
		}
	}
	s.locked(func() { s.finish(stored, s.config.Stored) })
	return rest
}

// reserve places jobs after what the class's open bucket has, and makes room for them.
func (s *Store) reserve(class object.Class, jobs []*job) bool {
	if o := s.open[class]; o != nil && o.gone {
		s.closeBucket(class)
	}
	var was summary
	if o := s.open[class]; o != nil {
		was = o.summary
	}
	end, metaBytes := max(was.dataBytes, pagefile.HeaderBytes), max(was.metaBytes, pagefile.HeaderBytes)
	for _, j := range jobs {
		j.extent.Offset = pagefile.Place(end, j.extent.Version, j.extent.Size).Offset // Delete may be reading the rest
		end = j.extent.End()
		metaBytes += recordMeta + uint64(len(j.Meta))
	}
	will := summary{dataBytes: pagefile.RoundUp(end), metaBytes: metaBytes}
	s.measure()
	return s.makeRoom(class, will.fileBytes()+will.indexBytes()-was.fileBytes()-was.indexBytes(), uint64(len(jobs)))
}

func (s *Store) openBucket(class object.Class) error {
	b := &bucket{summary: summary{class: class}, pins: 1}
	now := s.config.Now()
	s.locked(func() { b.lastUse = s.table.tick(now) })
	b.id = bucketID(b.lastUse)
	file, err := pagefile.Create(s.dir.fs, s.dir.dataPath(b.id))
	if err != nil {
		return err
	}
	s.locked(func() { s.table.add(b) })
	s.open[class] = &openBucket{bucket: b, file: file}
	return nil
}

// write writes and commits admitted jobs, and reports whether o can take more.
func (s *Store) write(o *openBucket, jobs []*job) bool {
	whole, err := s.writePayloads(o, jobs)
	ok := s.changing(func() {
		if err == nil {
			err = s.commit(o.bucket, whole)
		}
		if err != nil {
			s.writeFailed("writing bucket "+o.id.String(), err)
		}
	})
	s.lose(jobs...) // those that weren't stored
	return ok && err == nil
}

// writePayloads returns the jobs whose bytes are now durable.
func (s *Store) writePayloads(o *openBucket, jobs []*job) (whole []*job, err error) {
	start, end := o.end, pagefile.RoundUp(jobs[len(jobs)-1].extent.End())
	o.end = end
	if err := o.file.Allocate(start, end); err != nil {
		return nil, err
	}
	w := pagefile.NewWriter(o.file, start, &s.gate)
	if start == 0 {
		w.Write(dataFormat.Header(pagefile.Fields{uint64(o.id)}))
	}
	for _, j := range jobs {
		if err := w.Append(j.extent, j.Object); err == nil {
			whole = append(whole, j)
		} else if errors.Is(err, object.Corrupt) {
			s.noteError(CorruptMemory, "writing bucket "+o.id.String(), err)
		} else if !errors.Is(err, object.Stale) {
			break
		}
	}
	if err := w.Finish(); err != nil {
		return nil, err
	}
	s.locked(func() { s.stats.WrittenBytes += end - start })
	return whole, nil
}

// commit makes objects of the jobs that haven't been cancelled. It needs change.
func (s *Store) commit(b *bucket, jobs []*job) error {
	var entries []entry
	s.locked(func() {
		for _, j := range jobs {
			if !j.retired && !b.gone {
				j.committing = true
				entries = append(entries, entry{version: j.extent.Version, bucket: b.id, offset: j.extent.Offset, meta: j.Meta})
			}
		}
	})
	if len(entries) == 0 {
		return nil
	}
	// Objects from an epoch that the state file doesn't know would look long away.
	if s.Synced().Epoch != s.savedSynced.Epoch {
		if err := s.saveSynced(); err != nil {
			return err
		}
	}
	metaBytes, err := s.dir.appendMeta(b.id, b.summary, entries)
	if err != nil {
		// The records may be there all the same, where no Delete would find them.
		s.discard([]*bucket{b}, true)
		return err
	}
	grown := b.summary
	grown.metaBytes, grown.live = metaBytes, b.live+uint64(len(entries))
	s.index.Load().update(b.id, grown, entries, nil)
	now := s.config.Now()
	s.locked(func() {
		s.table.update(b, grown)
		s.table.use(b, now)
		for _, e := range entries {
			s.highestEpoch = max(s.highestEpoch, e.version.Epoch)
		}
		s.writeFailures = 0
		s.finish(jobs, s.config.Stored)
	})
	s.restoreUse(b)
	return nil
}

func (s *Store) sealAndClose(class object.Class) {
	if s.open[class] != nil {
		s.changing(func() { s.seal(class) })
		s.closeBucket(class)
	}
}

// seal records that the class's open bucket, if any, grows no more. It needs change.
func (s *Store) seal(class object.Class) {
	switch o := s.open[class]; {
	case o == nil || o.gone:
	case o.live == 0:
		s.discard([]*bucket{o.bucket}, false)
	default:
		s.locked(func() { o.sealed = true })
		s.index.Load().update(o.id, o.summary, nil, nil)
	}
}

func (s *Store) closeBucket(class object.Class) {
	if o := s.open[class]; o != nil {
		s.open[class] = nil
		_ = o.file.Close() // all that was committed is synced
		s.unpin(o.bucket)
	}
}

// Package keys is the master's index: which objects exist, where their replicas
// are, and the tenants, groups, sessions, leases and time limits that they belong to. It
// doesn't choose what goes where. The parts that do are Watchers of it.
package keys

import (
	"time"

	"mooncake_go/go/internal/index"
	"mooncake_go/go/internal/slab"
	"mooncake_go/go/master/core/cluster"
	"mooncake_go/go/master/core/removals"
	"mooncake_go/go/master/core/work"
	"mooncake_go/go/protocol/object"
)

// A Watcher follows changes to the index. It must not add or drop replicas meanwhile.
type Watcher interface {
	// ReplicaAdded follows the addition of r to an object.
	ReplicaAdded(s *work.Step, id slab.ID, r *Replica)
	// ReplicaRemoved follows the removal of r. The entry is still there, perhaps with no replica.
	ReplicaRemoved(s *work.Step, id slab.ID, r Replica)
	// LeaseRevoked follows the early end of an object's lease.
	LeaseRevoked(s *work.Step, id slab.ID)
}

// An Index has every object that can be read.
type Index struct {
	nodes     *cluster.Cluster
	ledger    *removals.Ledger
	watchers  []Watcher
	listeners []Listener
	leaseTTL  time.Duration
	seed      uint64

	objects index.Packed[record]
	traits  index.Table[sharedTraits]
	extras  slab.Array[extra]
	chained slab.Pool[Replica]
	onNodes []NodeHoldings // by slot
	writing index.Bag      // writes in flight, by their key's hash
	sweeps  int            // under way; until they end, entries may be dead
	recheck recheck

	// The latest hashes are kept, since a put, an eviction or a sweep asks for an object's several times.
	hashes [slab.PrefetchRecords]knownHash // by ID, wrapping

	probes   probes
	onDisk   slab.ID // a ring of the objects that are not in memory, least recently used first
	groups   index.Packed[group]
	inGroups slab.Rings
	sessions sessions
	expiries expiries
	tenants  tenants
}

type knownHash struct {
	id   slab.ID
	hash uint64
}

// New returns an empty index. seed is that of its hashes.
func New(nodes *cluster.Cluster, ledger *removals.Ledger, leaseTTL time.Duration, seed uint64) *Index {
	x := &Index{
		nodes: nodes, ledger: ledger, leaseTTL: leaseTTL, seed: seed,
		tenants: tenants{byName: map[string]*Tenant{}},
	}
	_, _ = x.objects.At(slab.None), x.traits.At(slab.None) // so that At gives slab.None a zero entry
	return x
}

// Watch adds a watcher.
func (x *Index) Watch(w Watcher) { x.watchers = append(x.watchers, w) }

// extra is the part of an entry that many workloads never need.
type extra struct {
	session      slab.ID
	group        slab.ID
	softPinUntil work.Instant
}

func (x *Index) extraOf(id slab.ID) extra {
	if !x.At(id).hasExtra {
		return extra{}
	}
	return *x.extras.At(id)
}

// SoftPinUntil is the end of an object's soft pin, or 0.
func (x *Index) SoftPinUntil(id slab.ID) work.Instant { return x.extraOf(id).softPinUntil }

// Has reports whether an ID, which may be any number, is in use.
func (x *Index) Has(id slab.ID) bool { return x.objects.Has(id) }

// Last is the highest ID ever used.
func (x *Index) Last() slab.ID { return x.objects.Last() }

// Len is the number of objects.
func (x *Index) Len() int { return x.objects.Len() }

// Hash returns the hash of an object's tenant and key.
func (x *Index) Hash(id slab.ID) uint64 {
	if x.knownHash(id).id != id {
		*x.knownHash(id) = knownHash{id, x.hashOf(x.objects.Scope(id), x.objects.Text(id))}
	}
	return x.knownHash(id).hash
}

func (x *Index) knownHash(id slab.ID) *knownHash { return &x.hashes[id%slab.PrefetchRecords] }

// Key returns a copy of an object's key.
func (x *Index) Key(id slab.ID) string { return string(x.objects.Text(id)) }

// Names returns an object's key, and its group and session if it has them. They are valid until the next call.
func (x *Index) Names(id slab.ID) (key, group, session []byte) {
	more := x.extraOf(id)
	if more.group != slab.None {
		group = x.groups.Text(more.group)
	}
	if more.session != slab.None {
		session = x.sessions.table.Text(more.session)
	}
	return x.objects.Text(id), group, session
}

// HasPrefix reports whether an object is a tenant's, and its key begins with prefix.
func (x *Index) HasPrefix(id slab.ID, t *Tenant, prefix string) bool {
	return x.At(id).Tenant == t.ID && x.objects.HasPrefix(id, prefix)
}

// Lookahead prefetches the entries of a batch of keys.
func (x *Index) Lookahead(hashes []uint64) index.Lookahead { return index.NewLookahead(x, hashes) }

// Prefetch fetches the entries of at most slab.PrefetchRecords keys.
func (x *Index) Prefetch(hashes []uint64) {
	x.writing.Prefetch(hashes)
	x.objects.Prefetch(hashes)
}

// Bytes is about the memory that the index's records take.
func (x *Index) Bytes() uint64 {
	const extraBytes, replicaBytes = 32, 64 // an extra with its rings; a further replica with its rank
	bytes := x.objects.Bytes() + x.groups.Bytes() + x.sessions.table.Bytes() + x.chained.Len()*replicaBytes
	if x.groups.Len()+x.sessions.table.Len() > 0 {
		bytes += x.objects.Len() * extraBytes
	}
	bytes += x.traits.Bytes() + x.expiries.bytes()
	return uint64(bytes)
}

// A Ref names one version of an object across steps, and to clients.
type Ref struct {
	ID      slab.ID
	Counter uint64 // of the version, since IDs are reused
}

// RefOf returns the Ref of an object. That of slab.None resolves to nothing.
func (x *Index) RefOf(id slab.ID) Ref {
	if id == slab.None {
		return Ref{}
	}
	return Ref{id, x.At(id).Version().Counter}
}

// Resolve returns the object of a Ref, or slab.None if that version has gone.
func (x *Index) Resolve(ref Ref) slab.ID {
	if !x.Has(ref.ID) || x.At(ref.ID).Version().Counter != ref.Counter {
		return slab.None
	}
	return ref.ID
}

// Find returns the object of that name, or slab.None.
func (x *Index) Find(s *work.Step, name index.Name) slab.ID {
	id := x.objects.Find(name)
	if id != slab.None && (x.sweeps > 0 || x.At(id).expires) && !x.Prune(s, id, nil) {
		return slab.None
	}
	return id
}

// FindUnpruned is Find for a caller that calls Prune itself, in the same step.
func (x *Index) FindUnpruned(name index.Name) slab.ID {
	id := x.objects.Find(name)
	if id != slab.None {
		*x.knownHash(id) = knownHash{id, name.Hash}
	}
	return id
}

// Insert adds an object. The caller adds a replica in the same step.
func (x *Index) Insert(t *Tenant, name index.Name, meta *object.Meta) slab.ID {
	id := x.objects.Add(name)
	*x.objects.At(id) = x.recordOf(t, name.Hash, meta)
	*x.knownHash(id) = knownHash{id, name.Hash}
	e := x.At(id)
	if e.expires {
		x.expiries.add(id, work.Instant(meta.ExpiresAt))
	}
	if e.hasExtra {
		*x.extras.At(id) = extra{
			session:      x.joinSession(t, meta.Hints.SessionID, id),
			group:        x.joinGroup(t, meta.Group, id),
			softPinUntil: work.Instant(meta.SoftPinUntil),
		}
	}
	t.Objects++
	t.Tokens += e.Tokens
	return id
}

// Describe is the inverse of Insert.
func (x *Index) Describe(id slab.ID) object.Meta {
	e, more := x.At(id), x.extraOf(id)
	meta := object.Meta{
		Version:      e.Version(),
		Size:         e.Size,
		Tenant:       x.TenantOf(e).Name,
		Key:          x.Key(id),
		Hints:        object.Hints{RetentionPriority: e.Priority},
		Tokens:       e.Tokens,
		HardPin:      e.HardPin,
		Replicas:     e.Replicas,
		SoftPinUntil: int64(more.softPinUntil),
		ExpiresAt:    int64(x.ExpiresAt(id)),
	}
	if more.session != slab.None {
		meta.Hints.SessionID = x.sessions.table.Name(more.session).Text
	}
	if more.group != slab.None {
		meta.Group = string(x.groups.Text(more.group))
	}
	return meta
}

// Encode returns a Meta as commands carry it.
func Encode(meta *object.Meta) string {
	var scratch [256]byte
	return string(meta.Append(scratch[:0]))
}

// delete ends an entry that has lost its last replica.
func (x *Index) delete(id slab.ID) {
	e, more := x.At(id), x.extraOf(id)
	t := x.TenantOf(e)
	t.Objects--
	t.Tokens -= e.Tokens
	x.leaveSession(more.session, id)
	x.leaveGroup(more.group, id)
	if e.expires {
		x.expiries.remove(id)
	}
	x.releaseTraits(e.traits)
	x.objects.Delete(id, x.Hash(id))
}

// BeginWrite takes a key for a write or a copy. Until EndWrite its value is not
// evicted, a put finds it taken, and its tenant is not freed.
func (x *Index) BeginWrite(t *Tenant, hash uint64) {
	x.writing.Add(hash)
	t.writes++
}

// EndWrite undoes BeginWrite.
func (x *Index) EndWrite(t *Tenant, hash uint64) {
	t.writes--
	x.writing.Remove(hash)
}

// Writing reports whether a key is being written.
func (x *Index) Writing(hash uint64) bool { return x.writing.Has(hash) }

package wire

import (
	"time"

	"mooncake_go/go/protocol/object"
)

// A node's link to the master opens with a Join. Then Commands flow down and
// NodeReports flow up, each at least once a Heartbeat.
const (
	KindJoin       Kind = iota + 48 // Join, Joined
	KindCommands                    // Commands
	KindNodeReport                  // NodeReport
)

// Heartbeat is the longest that either end of a node's link says nothing.
const Heartbeat = 500 * time.Millisecond

// A Join offers a node's storage. Its inventory follows, in NodeReports.
type Join struct {
	Member   Member `msgpack:"member"`
	Capacity uint64 `msgpack:"capacity"`
	// Epoch is the highest that the node has met.
	Epoch uint64 `msgpack:"epoch"`
	// Synced is the last Commands.Synced that every tier in the inventory has carried out.
	Synced object.Version `msgpack:"synced"`
	// Forgotten is the Through of the newest RemovalRecord that the node has had no room to keep.
	Forgotten object.Version `msgpack:"forgotten,omitempty"`
	// Lasting says that its memory outlives it, for the next node to take over.
	Lasting bool `msgpack:"lasting,omitempty"`
	// Key is set by a node that has CanConfine.
	Key NodeKey `msgpack:"key,omitempty"`
	// Release is not sent here: the master copies it from the handshake.
	Release string `msgpack:"-"`
}

// Joined answers a Join.
type Joined struct {
	Epoch uint64 `msgpack:"epoch"`
	// Discard says that the node has missed removals that the master has forgotten.
	Discard bool `msgpack:"discard,omitempty"`
	// Timeout is how long either end waits on a silent link.
	Timeout time.Duration `msgpack:"patience"`
	// SharedDir is the shared-filesystem tier's directory, if there is one.
	SharedDir string `msgpack:"shared_dir,omitempty"`
	// SharedID is as in Commands.
	SharedID uint64 `msgpack:"shared_id,omitempty"`
	// KnownThrough spares the node handing over the RemovalRecords through that version.
	KnownThrough object.Version `msgpack:"known_through,omitempty"`
	// Flushes says that the master writes to SSDs, and answers NodeStatus.Flushing.
	Flushes bool `msgpack:"flushes,omitempty"`
}

// MaxWitnessBytes bounds the RemovalRecords that a node keeps, and so each one of them.
const MaxWitnessBytes = 16 << 20

// A RemovalRecord describes removals, for a node to keep and hand to later
// masters. Only masters read it, so a node can witness removals of kinds that
// are newer than its release.
type RemovalRecord struct {
	// Through is at least as new as every removal in the record.
	Through object.Version `msgpack:"through"`
	Data    []byte         `msgpack:"data"`
}

// An Action is what a Command asks for. The numbers are part of the protocol.
type Action uint64

// The actions.
const (
	// Confirm makes a sealed write an object.
	Confirm Action = iota + 1
	// Drop erases every copy that the node holds or is making.
	Drop
	// Evict erases the copy in memory alone.
	Evict
	// Offload copies an object from memory to SSD, without haste.
	Offload
	// OffloadNow is Offload for an object whose memory puts are waiting for.
	OffloadNow
	// Fetch copies an object into memory from the next of Commands.Sources,
	// which may be the node's own SSD.
	Fetch
	// Publish copies an object from memory to the shared filesystem.
	Publish
	// Unpublish deletes an object's file from the shared filesystem.
	Unpublish
	// Adopt asks for an inventory of the shared filesystem. It names no version.
	Adopt
	// VerifyMemory, VerifySSD and VerifyShared have the node read a copy that a
	// client could not. If it is missing or damaged, the node erases that copy
	// alone and reports it lost. Otherwise it says nothing. They need CanVerify.
	VerifyMemory
	VerifySSD
	VerifyShared
)

// Verify returns the action that verifies the copy in a tier.
func Verify(tier object.Tier) Action { return VerifyMemory + Action(tier) }

// TakesMeta reports whether a command comes with the next of Commands.Metas.
func (a Action) TakesMeta() bool {
	return a == Confirm || a == Fetch || VerifyMemory <= a && a <= VerifyShared
}

// A Command is one action on one version.
type Command struct {
	Version object.Version
	Action  Action
}

// Commands are carried out in order.
type Commands struct {
	Commands Packed[Command] `msgpack:"commands,omitempty"`
	Metas    Strings         `msgpack:"metas,omitempty"` // object.Meta encodings
	Sources  Packed[Replica] `msgpack:"sources,omitempty"`
	Members  *Members        `msgpack:"members,omitempty"` // set if there are Sources
	// Erasures, if set, is to be echoed once these commands' erasures are durable.
	Erasures uint64 `msgpack:"erasures,omitempty"`
	// Synced, if set, says that the node has now been told of every removal up
	// to that version, and that no write older than OldestWrite will be confirmed.
	Synced      object.Version `msgpack:"synced,omitempty"`
	OldestWrite object.Version `msgpack:"oldest_write,omitempty"`
	// Flushed says that the copies which NodeStatus.Flushing asked for have ended.
	Flushed bool `msgpack:"flushed,omitempty"`
	// Removals are for the node to keep. They need CanWitness.
	Removals []RemovalRecord `msgpack:"removals,omitempty"`
	// Receipt, if set, is to be echoed once these commands' stamps are erased and
	// their Removals kept. That waits for no disk. It needs CanWitness.
	Receipt uint64 `msgpack:"receipt,omitempty"`
	// SharedID, if set, is the identity of the cluster's shared directory. A node
	// that finds another there, or none, has not mounted it and leaves it alone.
	SharedID uint64 `msgpack:"shared_id,omitempty"`
	// Repairing says that objects lack a replica, and may soon get it. A node that is
	// to stop first retires, and waits for that to end: it may have their last.
	Repairing bool `msgpack:"repairing,omitempty"`
}

// A Change is a replica that a node has gained or lost.
type Change struct {
	Stamp object.Stamp
	Tier  object.Tier
	Lost  uint8 // 0 or 1
	_     [6]byte
}

// A NodeReport is what has happened at a node since its last one.
//
// After a Join the node sends its Removals, then the inventory of its memory,
// then that of its SSD. Any report may acknowledge commands, these too.
type NodeReport struct {
	// Removals are those that the node was given by any master, oldest first.
	Removals []RemovalRecord `msgpack:"removals,omitempty"`
	// RemovalsDone ends the Removals, even if there were none. Both need CanWitness.
	RemovalsDone bool `msgpack:"removals_done,omitempty"`

	Changes Packed[Change] `msgpack:"changes,omitempty"`
	Metas   LentStrings    `msgpack:"metas,omitempty"` // one for each change
	// TakesWrites says that only the SSD is left to list, and that writes needn't wait for it.
	TakesWrites bool `msgpack:"takes_writes,omitempty"`
	// NotInventory says that these Changes are no part of the inventory, which may still be under way.
	NotInventory bool `msgpack:"not_inventory,omitempty"`
	// InventoryDone ends the inventory that follows a Join.
	InventoryDone bool `msgpack:"refilled,omitempty"`
	// Leaving says that the node has erased every stamp, and is done.
	Leaving bool `msgpack:"leaving,omitempty"`
	// Restarting says that the node is done, and has left its objects and their stamps
	// for the next node in its place. An older master takes it for lost, which is as safe.
	Restarting bool `msgpack:"restarting,omitempty"`
	// Erasures and Receipt echo those of Commands, and cover all earlier ones.
	Erasures uint64     `msgpack:"erasures,omitempty"`
	Receipt  uint64     `msgpack:"receipt,omitempty"`
	Status   NodeStatus `msgpack:"status"`
	// BucketAges has the age of each bucket that the SSD has evicted.
	BucketAges Packed[time.Duration] `msgpack:"bucket_ages,omitempty"`
}

// Last reports whether the node has nothing more to say on this link.
func (r *NodeReport) Last() bool { return r.Leaving || r.Restarting }

// FlushRoom is how much of an SSD a flush fills. With more, its last copies would evict its first.
func FlushRoom(capacity uint64) uint64 { return capacity / 4 * 3 }

// NodeStatus is what only the node can know of its storage.
type NodeStatus struct {
	// Stranded is memory that the master has given up, but a stalled writer may still touch.
	Stranded uint64 `msgpack:"stranded,omitempty"`
	// Retiring asks for no new objects.
	Retiring bool `msgpack:"retiring,omitempty"`
	// Flushing asks for Offloads of what only its memory holds, hottest first, as it is about to stop.
	Flushing bool `msgpack:"flushing,omitempty"`
	// SSDCapacity is 0 without a working disk.
	SSDCapacity uint64 `msgpack:"ssd_capacity,omitempty"`
	SSDUsed     uint64 `msgpack:"ssd_used,omitempty"`
	SSDBacklog  uint64 `msgpack:"ssd_backlog,omitempty"`
	SSDRead     uint64 `msgpack:"ssd_read,omitempty"`
	SSDWritten  uint64 `msgpack:"ssd_written,omitempty"`
	SSDErrors   uint64 `msgpack:"ssd_errors,omitempty"`
	// SSDDriveSize is the size of the filesystem that the SSD's directory is on, or 0 if that isn't known.
	SSDDriveSize uint64 `msgpack:"ssd_drive_size,omitempty"`
	// SSDAllowance is the bytes that a write budget lets the SSD be written now, and
	// SSDMaxAllowance the most that it can save up. That is 0 without a budget.
	SSDAllowance    uint64 `msgpack:"ssd_allowance,omitempty"`
	SSDMaxAllowance uint64 `msgpack:"ssd_max_allowance,omitempty"`
	// SSDOff says that the node has an SSD, has turned it off, and is trying to get it back.
	SSDOff bool `msgpack:"ssd_off,omitempty"`
	// SSDKeeps says that the SSD evicts nothing, and that no object may leave memory without a copy. It needs CanKeep.
	SSDKeeps bool `msgpack:"ssd_keeps,omitempty"`
	// SharedCapacity is the size of the shared filesystem; 0 if the node can't use it.
	SharedCapacity uint64 `msgpack:"shared_capacity,omitempty"`
	// SharedID is the identity of the directory that the node uses, while it has SharedCapacity.
	SharedID uint64 `msgpack:"shared_id,omitempty"`
	// OtherSharedID is the identity that the node finds there, if that isn't the cluster's.
	OtherSharedID uint64 `msgpack:"other_shared_id,omitempty"`
	// SharedErrors counts the node's operations there that failed or hung.
	SharedErrors uint64 `msgpack:"shared_errors,omitempty"`
}

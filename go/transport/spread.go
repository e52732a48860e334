package transport

import (
	"cmp"

	"mooncake_go/go/guest"
	"mooncake_go/go/object"
	"mooncake_go/go/wire"
)

// DiskReadBytes is the least that a read from disk counts as: it costs a seek
// and a descriptor, however little it moves.
const DiskReadBytes = 256 << 10

// OnDisk reports whether r is for the copy on the node's SSD.
func OnDisk(r Read) bool { return r.Stamp == 0 }

// ReadBytes is how much work reads are, in bytes moved.
func ReadBytes(reads []Read) (total uint64) {
	for i := range reads {
		length := object.TotalLength(reads[i].Ranges)
		if OnDisk(reads[i]) {
			length = max(length, DiskReadBytes)
		}
		total += length
	}
	return total
}

// WriteBytes is how much writes will move.
func WriteBytes(writes []Write) (total uint64) {
	for i := range writes {
		total += writes[i].Size
	}
	return total
}

// Shares cuts items into consecutive shares, each closed once it has
// shareBytes or as many items as fit a frame.
func Shares[T any](items []T, shareBytes uint64, bytes func([]T) uint64) [][]T {
	var shares [][]T
	for len(items) > 0 {
		var count int
		for total := uint64(0); total < shareBytes && count < min(len(items), wire.MaxFrameKeys); count++ {
			total += bytes(items[count : count+1])
		}
		shares, items = append(shares, items[:count]), items[count:]
	}
	return shares
}

// SpreadReads has workers goroutines read shares of about shareBytes, and of
// less than three times that. A longer read is cut at the boundaries of parts.
// Each cut checks the stamp for itself, which is as good as checking it last:
// a stamp that is erased never comes back.
func SpreadReads(d guest.Deadline, reads []Read, workers int, shareBytes uint64, read func([]Read)) {
	if len(reads) <= wire.MaxFrameKeys && ReadBytes(reads) <= shareBytes {
		read(reads)
		return
	}
	cuts, origins := make([]Read, 0, len(reads)), make([]int, 0, len(reads))
	for i := range reads {
		for cuts = appendCuts(cuts, reads[i], shareBytes); len(origins) < len(cuts); {
			origins = append(origins, i)
		}
	}
	shares := Shares(cuts, shareBytes, ReadBytes)
	FailReads(reads, guest.Parallel(d, workers, len(shares), func(i int) {
		if err := d.Expired(); err != nil {
			FailReads(shares[i], err)
			return
		}
		read(shares[i])
	}))
	for i, origin := range origins {
		whole := &reads[origin]
		whole.Err, whole.Staged = cmp.Or(whole.Err, cuts[i].Err), max(whole.Staged, cuts[i].Staged)
	}
}

func appendCuts(cuts []Read, whole Read, shareBytes uint64) []Read {
	if object.TotalLength(whole.Ranges) <= shareBytes {
		return append(cuts, whole)
	}
	cut, length := whole, uint64(0)
	cut.Ranges = nil
	for _, r := range whole.Ranges {
		for r.Length > 0 {
			if length >= shareBytes {
				cuts = append(cuts, cut)
				cut.Into.Skip(length)
				cut.Ranges, length = nil, 0
			}
			boundary := (r.Offset + shareBytes - length + object.PartBytes - 1) &^ (object.PartBytes - 1)
			head := object.Range{Offset: r.Offset, Length: min(r.Length, boundary-r.Offset)}
			cut.Ranges, length = append(cut.Ranges, head), length+head.Length
			r = object.Range{Offset: head.End(), Length: r.Length - head.Length}
		}
	}
	return append(cuts, cut)
}

// Package cgroup reads the limits that control groups, of version 1 or 2, set on this process.
package cgroup

import (
	"math"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const mount = "/sys/fs/cgroup"

// A Limit is a number of bytes that a controller allows. Where none is set, that is about 2^63 or more.
type Limit struct{ controller, file, fileV1 string }

// Memory limits resident memory.
var Memory = Limit{"memory", "memory.max", "memory.limit_in_bytes"}

// HugePages limits the reserved huge pages of a size, such as "2MB".
func HugePages(size string) Limit {
	return Limit{"hugetlb", "hugetlb." + size + ".max", "hugetlb." + size + ".limit_in_bytes"}
}

// OfProcess is the lowest limit of this process's cgroup and those above it.
func (l Limit) OfProcess() uint64 {
	memberships, _ := os.ReadFile("/proc/self/cgroup")
	return min(l.lowest(mount, string(memberships)), l.OfContainer())
}

// OfContainer is the limit of the topmost cgroup that this process sees, which has one only in a container.
func (l Limit) OfContainer() uint64 { return l.topmost(mount) }

func (l Limit) topmost(mount string) uint64 { return l.lowest(mount, "0::/\n1:"+l.controller+":/") }

// lowest reads the limits under a mount, for the text of /proc/self/cgroup.
func (l Limit) lowest(mount, memberships string) uint64 {
	limit := uint64(math.MaxUint64)
	for line := range strings.Lines(memberships) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3) // hierarchy, controllers, path
		root, file := mount, l.file
		if len(fields) < 3 || fields[1] != "" && fields[1] != l.controller {
			continue
		}
		if fields[1] == l.controller {
			root, file = path.Join(mount, l.controller), l.fileV1
		}
		for group, last := path.Join("/", fields[2]), ""; group != last; group, last = path.Dir(group), group {
			text, _ := os.ReadFile(path.Join(root, group, file)) // a container sees only the last, its own
			if bytes, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil {
				limit = min(limit, bytes)
			}
		}
	}
	return limit
}

// HostMemory is what all cgroups share.
func HostMemory() uint64 {
	var host unix.Sysinfo_t
	if unix.Sysinfo(&host) != nil {
		return math.MaxUint64
	}
	return host.Totalram * uint64(host.Unit)
}

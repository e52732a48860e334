package rdma

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"mooncake_go/go/transport/rdma/verbs"
)

const unknownNode = -1

// A place is where in the host a NIC or some memory is.
type place struct {
	node int      // NUMA
	bus  []string // the PCI bridges above it, from the root down
}

// placeOf locates the PCI device with a directory in sysfs.
func placeOf(directory string) place {
	p := place{node: unknownNode}
	if node, err := strconv.Atoi(readLine(directory + "/numa_node")); err == nil {
		p.node = node
	}
	if path, err := filepath.EvalSymlinks(directory); err == nil {
		if _, bus, ok := strings.Cut(path, "/devices/pci"); ok {
			p.bus = strings.Split(bus, "/")
		}
	}
	return p
}

// placeOfPages locates host memory, if a few pages throughout it agree.
func placeOfPages(memory []byte) place {
	const samples, nodeOfAddress = 8, 3 // MPOL_F_NODE | MPOL_F_ADDR
	var nodes [samples]int32
	for i := range nodes {
		address := uintptr(verbs.Address(memory)) + uintptr(len(memory)/samples*i)
		_, _, errno := unix.Syscall6(unix.SYS_GET_MEMPOLICY, uintptr(unsafe.Pointer(&nodes[i])), 0, 0, address, nodeOfAddress, 0)
		if errno != 0 || nodes[i] != nodes[0] {
			return place{node: unknownNode}
		}
	}
	return place{node: int(nodes[0])}
}

// nearness grows with each bridge that two places share, and is 1 for only a node.
func (p place) nearness(other place) (nearness int) {
	if p.node != unknownNode && p.node == other.node {
		nearness++
	}
	for i := 0; i < min(len(p.bus), len(other.bus)) && p.bus[i] == other.bus[i]; i++ {
		nearness++
	}
	return nearness
}

// farFrom says of each NIC whether another is nearer to p.
func farFrom(p place, nics []*nic) []bool {
	far := make([]bool, len(nics))
	for i, n := range nics {
		far[i] = slices.ContainsFunc(nics, func(other *nic) bool { return p.nearness(other.place) > p.nearness(n.place) })
	}
	return far
}

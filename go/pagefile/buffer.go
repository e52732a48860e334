package pagefile

import (
	"fmt"

	"golang.org/x/sys/unix"
)

const (
	// chunkBytes is the most payload that one read or write moves.
	chunkBytes = 512 << 10

	// bufferBytes leaves room for a window of page sums, and to align both ends.
	bufferBytes = chunkBytes + 3*PageBytes

	// ioDepth is how many chunks one reader or writer has in flight: 8 MiB.
	ioDepth = 16

	// maxIdleBuffers bounds the memory kept between transfers, at 66 MiB. More
	// are mapped when needed, so no transfer waits for another's buffers.
	maxIdleBuffers = 128
)

var idleBuffers = make(chan []byte, maxIdleBuffers)

// getBuffer returns bufferBytes of page-aligned memory outside the Go heap.
func getBuffer() ([]byte, error) {
	select {
	case buffer := <-idleBuffers:
		return buffer, nil
	default:
	}
	buffer, err := unix.Mmap(-1, 0, bufferBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, fmt.Errorf("mapping an I/O buffer: %w", err)
	}
	// A fork during direct I/O must not leave the result in the child's copy.
	_ = unix.Madvise(buffer, unix.MADV_DONTFORK)
	return buffer, nil
}

// putBuffer takes back what getBuffer returned, or a prefix of it.
func putBuffer(buffer []byte) {
	if buffer == nil {
		return
	}
	select {
	case idleBuffers <- buffer[:bufferBytes]:
	default:
		_ = unix.Munmap(buffer[:bufferBytes])
	}
}

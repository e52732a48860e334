//go:build amd64 || arm64

package slab

import "unsafe"

// Prefetch starts to bring size bytes, at least one, into the CPU's cache, and doesn't wait for them.
//
//go:noescape
func Prefetch(first unsafe.Pointer, size uintptr)

package shm

import "golang.org/x/sys/cpu"

var canStream = cpu.X86.HasAVX2

// streamLines copies src to dst, which is whole cache lines.
//
//go:noescape
func streamLines(dst, src []byte)

// teeLines is streamLines that also stores to witness in the ordinary way, and
// prefetches as many bytes from where upcoming starts.
//
//go:noescape
func teeLines(dst, witness, src, upcoming []byte)

// streamFence keeps streaming stores, which are unordered, ahead of later ones.
func streamFence()

//go:build !amd64

package shm

// Many Arm cores notice a run of stores, and stream it by themselves.
const canStream = false

func streamLines(dst, src []byte) { copy(dst, src) }

func teeLines(dst, witness, src, _ []byte) { copy(dst, witness[:copy(witness, src)]) }

func streamFence() {}

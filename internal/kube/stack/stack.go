// Package stack saves a deep request the cost of growing its goroutine's stack step by step.
package stack

// Grow takes the calling goroutine's stack to 32 KiB in one step.
//
// Upstream starts two goroutines for each write. Go copies a stack each time that it doubles,
// at a cost that rises with its depth, and that was a tenth of the CPU of a Lease renewal.
//
//go:noinline
func Grow() {
	var frame [20 << 10]byte
	keep(frame[:])
}

//go:noinline
func keep([]byte) {}

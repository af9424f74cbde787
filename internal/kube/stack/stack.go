// Package stack keeps down what goroutines' stacks cost: to grow them, and to hold them.
package stack

import (
	"iter"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// Aside runs work on a stack of its own, so that a goroutine which lives long keeps a small one. A panic reaches the caller.
func Aside(work func() error) (err error) {
	run, stop := iter.Pull(func(func(struct{}) bool) {
		defer utilruntime.HandleCrash() // Only here can the log show where a panic began.
		err = work()
	})
	defer stop()
	run()
	return err
}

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

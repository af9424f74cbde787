package budget

import (
	"fmt"
	"runtime"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// Past these shares of the memory limit, the server refuses the heaviest tenant's large requests, and then everyone's.
	refuseHeaviestAt = 0.75
	refuseAllAt      = 0.95

	// recheckEvery is how far a request may grow before the server's memory is looked at again.
	recheckEvery = 1 << 20
	// bytesPerWatch is about what an open watch takes.
	bytesPerWatch = 64 << 10
)

// memoryInUse leaves out garbage, and so is as old as the last collection.
func memoryInUse() int64 { return sumOf("/gc/heap/live:bytes", "/memory/classes/heap/stacks:bytes") }

func (a *account) memory() int64 {
	return a.inUse[RequestBytes] + a.inUse[WatchBytes] + a.inUse[Watches]*bytesPerWatch
}

// checkServerHasMemory is called with the lock held, for a large request that wants more.
func (r *Request) checkServerHasMemory(more int64) error {
	b := r.book
	if b.memoryLimit >= Unlimited {
		return nil
	}
	full := float64(b.memoryInUse()+more) / float64(b.memoryLimit)
	if full < refuseHeaviestAt || full < refuseAllAt && !b.isHeaviest(r.own.group) {
		return nil
	}
	if time.Since(b.lastCollected) > time.Second {
		// What is refused becomes garbage, and a server that only refuses might not collect it for minutes.
		b.lastCollected = time.Now()
		go runtime.GC()
	}
	return r.refuseLocked("memory", apierrors.NewTooManyRequests(fmt.Sprintf(
		"the server is near its memory limit, and takes no large request from %s just now: try again later, or list in pages", r.payer.Group.Name), 1))
}

func (b *Book) isHeaviest(group *account) bool {
	for _, other := range b.groups {
		if max(other.peak, other.memory()) > max(group.peak, group.memory()) {
			return false
		}
	}
	return true
}

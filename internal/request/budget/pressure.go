package budget

import (
	"fmt"
	"runtime"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantplane/tenantplane/internal/tenants/limits"
)

const (
	// serverMemory names these refusals in metrics.
	serverMemory = "memory"

	// Past these shares of the memory limit, the server refuses the heaviest tenant's large requests, and then everyone's.
	refuseHeaviestAt = 0.75
	refuseAllAt      = 0.95
	// heavyAt is the least share of the limit for which a tenant is singled out.
	heavyAt = 0.1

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

// weight is the memory that a group holds, or held a moment ago.
func (a *account) weight() int64 { return a.stored + max(a.peak, a.memory()) }

// CheckGrowth refuses a write that adds to what a tenant stores, however little, if that tenant is filling the server's memory.
func (r *Request) CheckGrowth() error {
	if !r.IsCharged() || r.book.memoryLimit >= limits.Unlimited {
		return nil
	}
	r.book.mu.Lock()
	defer r.book.mu.Unlock()
	if r.trusted || !r.book.isHeavy(r.own.group) {
		return nil
	}
	return r.checkServerHasMemory(0)
}

// checkServerHasMemory is called with the lock held, for a large request that wants more.
func (r *Request) checkServerHasMemory(more int64) error {
	b := r.book
	// The server's own work in a tenant is mostly deletion.
	if b.memoryLimit >= limits.Unlimited || r.payer.IsServer {
		return nil
	}
	full := float64(b.memoryInUse()+more) / float64(b.memoryLimit)
	if full < refuseHeaviestAt || full < refuseAllAt && !b.isHeaviest(r.own.group) {
		return nil
	}
	// What is refused becomes garbage, and a server that only refuses might not collect it for minutes.
	b.collect()
	return r.refuseLocked(serverMemory, apierrors.NewTooManyRequests(fmt.Sprintf(
		"the server is near its memory limit, and %s can ask for no more just now: try again later, list in pages, or delete something", r.payer.Group.Name), 1))
}

// collectIfHuge is for a request that is ending. Go lets the heap grow to twice what was last in use,
// which one huge answer would leave far too high. A collection costs less than making such an answer did.
func (r *Request) collectIfHuge() {
	if h := r.memory[RequestBytes]; h != nil && h.counted > r.payer.Group.Limits[RequestBytes] && h.counted > r.book.memoryInUse()/4 {
		r.book.collect()
	}
}

func (b *Book) collect() {
	if time.Since(b.lastCollected) > time.Second {
		b.lastCollected = time.Now()
		go runtime.GC()
	}
}

func (b *Book) isHeavy(group *account) bool {
	return float64(group.weight()) >= heavyAt*float64(b.memoryLimit)
}

// isHeaviest knows only of the tenants that are active, so one that is not heavy is never blamed for an idle one's data.
func (b *Book) isHeaviest(group *account) bool {
	for _, other := range b.groups {
		if other.weight() > group.weight() {
			return false
		}
	}
	return b.isHeavy(group)
}

package server

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Go collects once garbage has grown to the size of the live heap. A small server that is busy would do so several
// times a second, for an eighth of its CPU.

const (
	leastGarbageRoom = 256 << 20
	// checkHeapEvery bounds how long a heap that has grown is given the percentage that suited a small one.
	checkHeapEvery = 100 * time.Millisecond
)

// garbagePercent returns a GOGC that is never below Go's default. It moves in steps, since each change stops the world.
func garbagePercent(live, memoryLimit int64) int {
	const usual, step, most = 100, 10, 500
	room := min(leastGarbageRoom, memoryLimit/8)
	return int(min(max(100*room/max(live, 1)/step*step, usual), most))
}

// keepRoomForGarbage leaves a GOGC that the operator has set alone.
func keepRoomForGarbage(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		<-ctx.Done()
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/gogc:percent"}, {Name: "/gc/gomemlimit:bytes"}}
	wait.UntilWithContext(ctx, func(context.Context) {
		metrics.Read(samples)
		live, percent, limit := int64(samples[0].Value.Uint64()), int(samples[1].Value.Uint64()), int64(samples[2].Value.Uint64())
		if wanted := garbagePercent(live, limit); wanted != percent {
			debug.SetGCPercent(wanted)
		}
	}, checkHeapEvery)
}

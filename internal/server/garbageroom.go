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
func garbagePercent(inUse, memoryLimit int64) int {
	const usual, step, most = 100, 10, 500
	room := min(leastGarbageRoom, memoryLimit/8)
	percent := int(100 * room / max(inUse, 1))
	return min(max(percent-percent%step, usual), most)
}

// keepRoomForGarbage leaves a GOGC that the operator has set alone.
func keepRoomForGarbage(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		<-ctx.Done()
		return
	}
	wait.UntilWithContext(ctx, func(context.Context) {
		inUse := readMetric("/gc/heap/live:bytes") + readMetric("/gc/scan/stack:bytes")
		if wanted := garbagePercent(inUse, readMetric("/gc/gomemlimit:bytes")); wanted != int(readMetric("/gc/gogc:percent")) {
			debug.SetGCPercent(wanted)
		}
	}, checkHeapEvery)
}

func readMetric(name string) int64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

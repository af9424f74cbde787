package server

import (
	"cmp"
	"math"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"k8s.io/klog/v2"
)

// The most that one value may take: in embedded etcd, and in any etcd through its client.
const (
	maxEmbeddedValue = 3 << 19
	maxOutsideValue  = 2 << 20
)

// limitMemory returns Go's memory limit: GOMEMLIMIT, or else nine tenths of the cgroup's or, with none, of the machine's memory.
func limitMemory() int64 {
	limit, err := memlimit.Set(memlimit.WithProvider(memlimit.ApplyFallback(memlimit.FromCgroup, memlimit.FromSystem)))
	if err != nil {
		klog.InfoS("The server has no memory limit; set GOMEMLIMIT to give it one", "reason", err)
	}
	return limit
}

// mirrorsShareOf leaves half of the memory limit to requests, since garbage grows to the size of what is kept.
func mirrorsShareOf(memory int64) int64 { return cmp.Or(memory, math.MaxInt64) / 4 }

// openFiles returns how many the process may have. Go has raised that as far as it can.
func openFiles() int64 {
	limit := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // It fails only for an unknown resource.
	return int64(min(limit.Cur, math.MaxInt32))
}

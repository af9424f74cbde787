// Package bench_test measures the real binary over loopback. It needs Linux's /proc.
//
// Each benchmark runs a fixed amount of work once, and prints its figures.
// docs/performance.md says what they mean.
package bench_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const (
	allGates   = "--feature-gates=DiscoveryContextFilter=true,DiscoveryContextEnforcement=true,BackendReadCache=true"
	configMaps = "/api/v1/namespaces/default/configmaps"
	secrets    = "/api/v1/namespaces/default/secrets"
	// clockTick is the unit of the times in /proc/PID/stat.
	clockTick = 10 * time.Millisecond
)

func named(name string) string { return `{"metadata":{"name":"` + name + `"}}` }

func report(format string, args ...any) { fmt.Printf("    "+format+"\n", args...) }

// cpuOf returns the user and system time that the processes have used.
func cpuOf(b *testing.B, processes ...*harness.Process) (used time.Duration) {
	for _, p := range processes {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.PID()))
		require.NoError(b, err)
		for _, field := range strings.Fields(string(stat))[13:15] {
			ticks, err := strconv.Atoi(field)
			require.NoError(b, err)
			used += time.Duration(ticks) * clockTick
		}
	}
	return used
}

// work is one unit of load. It returns an error for a wrong answer.
type work func(i int) error

func want(code int, response harness.Response) error {
	if response.Code != code {
		return fmt.Errorf("got %d, not %d: %.300s", response.Code, code, response.Body)
	}
	return nil
}

// inParallel does units from up to but not including to.
func inParallel(b *testing.B, workers, from, to int, do work) {
	var next atomic.Int64
	next.Store(int64(from))
	errs := make([]error, workers)
	var running sync.WaitGroup
	for worker := range workers {
		running.Go(func() {
			for i := int(next.Add(1) - 1); i < to && errs[worker] == nil; i = int(next.Add(1) - 1) {
				errs[worker] = do(i)
			}
		})
	}
	running.Wait()
	require.NoError(b, errors.Join(errs...))
}

// load is a named kind of work, and how many units make a round.
type load struct {
	name  string
	units int
	do    work
}

// cpuPerUnit runs the loads in turn, several times, and returns each one's mean CPU.
// Taking turns spreads the machine's drift, and garbage collections, over all of them.
func cpuPerUnit(b *testing.B, loads []load, processes ...*harness.Process) []time.Duration {
	const passes, rounds, workers = 4, 20, 4
	// In a fixed order, garbage collections can fall on the same load in every round.
	order := rand.New(rand.NewPCG(1, 1))
	costs := make([]time.Duration, len(loads))
	for _, l := range loads {
		inParallel(b, workers, 0, 20, l.do)
	}
	for round := 1; round <= rounds; round++ {
		for _, i := range order.Perm(len(loads)) {
			l := loads[i]
			before, units := cpuOf(b, processes...), passes*l.units/rounds
			inParallel(b, workers, round*units, (round+1)*units, l.do)
			costs[i] += (cpuOf(b, processes...) - before) / time.Duration(rounds*units)
		}
	}
	return costs
}

func medianOf(b *testing.B, units int, do work) time.Duration {
	took := make([]time.Duration, units)
	for i := range took {
		start := time.Now()
		require.NoError(b, do(i))
		took[i] = time.Since(start)
	}
	return median(took)
}

func median(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[len(times)/2]
}

func ratio(a, b time.Duration) float64 { return float64(a) / float64(b) }

package bench_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// BenchmarkNeighbours floods with cheap lists, and then with lists that outlast a turn.
func BenchmarkNeighbours(b *testing.B) {
	for _, objectBytes := range []int{0, 50_000} {
		b.Run(fmt.Sprint("objectBytes=", objectBytes), func(b *testing.B) { floodNeighbour(b, objectBytes) })
	}
}

func floodNeighbour(b *testing.B, objectBytes int) {
	const identities, workersEach, maxFlood = 64, 4, 2 * time.Minute
	s := harness.Start(b, allGates)
	quiet, loud := s.Organization("calm", "bob").Project("quiet"), s.Organization("acme", "alice").Project("loud")
	quiet.Create(configMaps, named("x"))
	for i := range 50 {
		loud.Create(configMaps, fmt.Sprintf(`{"metadata":{"name":"filler-%d"},"data":{"key":%q}}`, i, strings.Repeat("x", objectBytes)))
	}
	loud.Create(configMaps, named("x"))
	loud.Create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
		"{metadata: {name: crowd}, roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: Group, name: crowd}]}")
	s.As("user-0").InProject("loud").AwaitCode(http.StatusOK, configMaps)

	// The quiet project's requests come a few milliseconds apart. Any answer but 200 fails the run.
	quietLoads := readsAndWrites(quiet)
	measure := func() (medians []time.Duration) {
		for _, l := range quietLoads {
			took := make([]time.Duration, 300)
			for i := range took {
				time.Sleep(5 * time.Millisecond)
				took[i] = medianOf(b, 1, l.do)
			}
			medians = append(medians, median(took))
		}
		return medians
	}
	usual := measure()

	ctx, stop := context.WithTimeout(b.Context(), maxFlood)
	defer stop()
	var flood sync.WaitGroup
	var served atomic.Int64
	start := time.Now()
	for worker := range identities * workersEach {
		// On connections of its own, as another machine would be.
		config := s.As(fmt.Sprint("user-", worker%identities)).InProject("loud").Config
		config.ServerName = "localhost"
		client := harness.NewClient(b, config)
		loads := readsAndWrites(client)
		flood.Go(func() {
			for i := worker; ctx.Err() == nil; i++ {
				if loads[i%len(loads)].do(i) == nil {
					served.Add(1)
				}
			}
		})
	}
	flooded := measure()
	require.NoError(b, ctx.Err(), "the flood ended before the measurement")
	stop()
	flood.Wait()

	report("%d workers as %d identities were served %.0f requests a second", identities*workersEach, identities, float64(served.Load())/time.Since(start).Seconds())
	for i, l := range quietLoads {
		report("quiet %-5s usually %v, in the flood %v: %.2f", l.name, usual[i], flooded[i], ratio(flooded[i], usual[i]))
	}
}

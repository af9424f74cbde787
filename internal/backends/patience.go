package backends

import (
	"context"
	"fmt"
	"net/url"
	"sync"
	"time"

	"github.com/tenantplane/tenantplane/internal/resources"
)

// Registry knows the backends, and how long each takes to answer.
type Registry struct {
	*resources.Resolver
	// probeTimes maps an APIService's name to the time.Duration that its recent probes took.
	probeTimes sync.Map
}

const (
	// maxDiscoveryTime is upstream's own limit on a backend's discovery.
	maxDiscoveryTime = 5 * time.Second
	// discoveryMargin keeps a quick backend that hangs from stalling, for as much as a second, a client that walks every version.
	discoveryMargin = 900 * time.Millisecond
	// startPatience is how long a backend can hold up the server's start.
	startPatience = time.Second
)

// noteProbe remembers a slow answer for a few probes, so that one quick answer does not cut the next slow one off.
func (r *Registry) noteProbe(service string, took time.Duration) {
	if earlier, ok := r.probeTimes.Load(service); ok {
		took = max(took, earlier.(time.Duration)*3/4)
	}
	r.probeTimes.Store(service, took)
}

// discoveryTimeout is how long a client waits for a backend's discovery. It follows how long that usually takes.
func (r *Registry) discoveryTimeout(service string) time.Duration {
	usual, ok := r.probeTimes.Load(service)
	if !ok {
		return maxDiscoveryTime
	}
	return min(discoveryMargin+2*usual.(time.Duration), maxDiscoveryTime)
}

// StartResolver resolves services for the aggregator, which is not ready until every backend has answered discovery or timed out.
// While the server starts, it fails for a backend that does not answer promptly. The aggregator then lists that one as stale, and tries again.
type StartResolver struct {
	Caller     Caller
	Registry   *Registry
	HasStarted func() bool
}

// ResolveEndpoint returns the address of a backend.
func (r StartResolver) ResolveEndpoint(namespace, name string, port int32) (*url.URL, error) {
	if !r.HasStarted() && r.isSlow(namespace, name) {
		return nil, fmt.Errorf("it did not answer within %s, so the server starts without it", startPatience)
	}
	return r.Caller.Endpoints.ResolveEndpoint(namespace, name, port)
}

func (r StartResolver) isSlow(namespace, name string) bool {
	for _, service := range r.Registry.APIServices.All() {
		if reference := service.Spec.Service; reference != nil && reference.Namespace == namespace && reference.Name == name {
			ctx, cancel := context.WithTimeout(context.Background(), startPatience)
			defer cancel()
			return r.Caller.probe(ctx, service) != nil && ctx.Err() != nil
		}
	}
	return false
}

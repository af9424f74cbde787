package router

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

// sweepEvery bounds the memory of the series that gather between scrapes.
const sweepEvery = 15 * time.Second

// Series removes the metric series that upstream labels with the name of a project's own kind or policy.
// Upstream has no way to keep them out, and its allow-lists are fixed at the start.
type Series struct {
	Resolver *resources.Resolver
	Mirror   *mirror.Mirror

	// touched stays false on a server where no project has used an API of its own.
	touched atomic.Bool
}

// Touch says that there may be such series from now on.
func (s *Series) Touch() {
	if !s.touched.Load() {
		s.touched.Store(true)
	}
}

// Run sweeps until ctx ends.
func (s *Series) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) { s.Sweep() }, sweepEvery)
}

// Sweep also comes before each scrape.
func (s *Series) Sweep() {
	if !s.touched.Load() {
		return
	}
	families, _ := legacyregistry.DefaultGatherer.Gather() // With an error it still returns what it could gather.
	for _, family := range families {
		var registered vector
		for _, series := range family.GetMetric() {
			labels := prometheus.Labels{}
			for _, pair := range series.GetLabel() {
				labels[pair.GetName()] = pair.GetValue()
			}
			if !s.namesATenants(labels) {
				continue
			}
			if registered == nil {
				registered = vectorOf(family, labels)
			}
			if registered != nil {
				registered.Delete(labels)
			}
		}
	}
}

// staticPolicySuffix ends the name of each policy that upstream reads from a file. The API refuses such a name.
const staticPolicySuffix = ".static.k8s.io"

func (s *Series) namesATenants(labels prometheus.Labels) bool {
	if policy, binding := labels["policy"], labels["policy_binding"]; policy != "" {
		isPlatforms := func(policies, bindings schema.GroupResource) bool {
			root := s.Mirror.Root
			return s.Mirror.Get(root.Collection(policies)+policy) != nil && (binding == "" || s.Mirror.Get(root.Collection(bindings)+binding) != nil)
		}
		return !strings.HasSuffix(policy, staticPolicySuffix) &&
			!isPlatforms(kinds.ValidatingPolicies, kinds.ValidatingBindings) && !isPlatforms(kinds.MutatingPolicies, kinds.MutatingBindings)
	}
	// The group of a project's own kind always has a dot.
	named := schema.GroupResource{Group: labels["group"], Resource: labels["resource"]}
	if !strings.Contains(named.Group, ".") || named.Resource == "" || named == keys.OwnKinds {
		return false
	}
	r := s.Resolver.AtPlatform(named.WithVersion(""))
	return !r.IsListed && (r.Origin == resources.Unknown || r.Origin == resources.Backend)
}

type vector interface {
	Delete(map[string]string) bool
}

// vectorOf finds a vector that upstream keeps private. Asked to register a twin, the registry refuses, and returns the original.
func vectorOf(family *dto.MetricFamily, labels prometheus.Labels) vector {
	twin := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: family.GetName(), Help: family.GetHelp()}, slices.Collect(maps.Keys(labels)))
	var refusal prometheus.AlreadyRegisteredError
	if err := legacyregistry.Registerer().Register(twin); !errors.As(err, &refusal) {
		if err == nil {
			legacyregistry.Registerer().Unregister(twin)
		}
		return nil
	}
	registered, _ := refusal.ExistingCollector.(vector)
	return registered
}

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
)

// sweepEvery bounds the memory of the series that gather between scrapes.
const sweepEvery = 15 * time.Second

// Series removes the metric series that upstream labels with the name of a project's own kind or policy.
// Upstream has no way to keep them out, and its allow-lists are fixed at the start.
type Series struct {
	// IsPlatformsKind and IsPlatformsPolicy say which series stay.
	IsPlatformsKind   func(schema.GroupResource) bool
	IsPlatformsPolicy func(policy, binding string) bool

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

func (s *Series) namesATenants(labels prometheus.Labels) bool {
	if policy := labels["policy"]; policy != "" {
		return !s.IsPlatformsPolicy(policy, labels["policy_binding"])
	}
	// The group of a project's own kind always has a dot.
	resource := schema.GroupResource{Group: labels["group"], Resource: labels["resource"]}
	return strings.Contains(resource.Group, ".") && resource.Resource != "" && !s.IsPlatformsKind(resource)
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

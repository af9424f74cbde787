package backends

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration/v1/helper"
	apiregistrationclient "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset/typed/apiregistration/v1"

	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	probeEvery = 3 * time.Second
	// checkTimeout bounds all the attempts of one check.
	checkTimeout = 2 * maxDiscoveryTime
)

// probeAttempts keep a dropped connection, or a backend that is still loading the
// front-proxy CA, from being reported as a failure.
var probeAttempts = wait.Backoff{Steps: 3, Duration: 500 * time.Millisecond}

// Monitor probes each backend and fetches its OpenAPI, in a goroutine of the backend's
// own, so that a hung one delays nothing else.
//
// It stands in for upstream's availability and OpenAPI controllers. Those need Service
// objects, download under a lock that readers share, and log an error on every retry.
type Monitor struct {
	*Registry
	Caller  Caller
	Client  apiregistrationclient.APIServiceInterface
	OpenAPI *OpenAPI

	mu       sync.Mutex
	watching map[string]*watched
}

type watched struct {
	spec apiregistrationv1.APIServiceSpec
	stop func()
}

// Run monitors backends until ctx ends.
func (m *Monitor) Run(ctx context.Context) {
	m.watching = map[string]*watched{}
	m.APIServices.OnChange(ctx, func(name string) { m.sync(ctx, name) })
	<-ctx.Done()
}

func (m *Monitor) sync(ctx context.Context, name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	service, err := m.APIServices.Get(name)
	exists := err == nil
	if current := m.watching[name]; current != nil {
		if exists && equality.Semantic.DeepEqual(current.spec, service.Spec) {
			return
		}
		current.stop()
		delete(m.watching, name)
		m.OpenAPI.withdraw(name)
		m.probeTimes.Delete(name)
		metrics.BackendAvailable.DeleteLabelValues(name)
	}
	if !exists || service.Spec.Service == nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	b := &backend{Monitor: m, service: service, reported: map[apiregistrationv1.APIServiceConditionType]string{}}
	running.Go(func() { wait.UntilWithContext(ctx, b.checkAvailability, probeEvery) })
	running.Go(func() { b.followOpenAPI(ctx) })
	m.watching[name] = &watched{spec: service.Spec, stop: func() {
		cancel()
		running.Wait()
	}}
}

// backend is one APIService, for as long as its spec stays the same.
type backend struct {
	*Monitor
	service *apiregistrationv1.APIService

	reportMu sync.Mutex
	reported map[apiregistrationv1.APIServiceConditionType]string // The last reason that was logged.
}

func (b *backend) checkAvailability(ctx context.Context) {
	attempts, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var start time.Time
	err := retry.OnError(probeAttempts, func(error) bool { return attempts.Err() == nil }, func() error {
		start = time.Now()
		return b.Caller.probe(attempts, b.service)
	})
	if ctx.Err() != nil {
		return
	}
	if err == nil {
		b.noteProbe(b.service.Name, time.Since(start))
		metrics.BackendAvailable.WithLabelValues(b.service.Name).Set(1)
		b.report(ctx, met(apiregistrationv1.Available, "Passed", "all checks passed"))
		return
	}
	metrics.BackendAvailable.WithLabelValues(b.service.Name).Set(0)
	b.report(ctx, unmet(apiregistrationv1.Available, "FailedDiscoveryCheck", err))
}

func (c Caller) probe(ctx context.Context, service *apiregistrationv1.APIService) error {
	ctx, cancel := context.WithTimeout(ctx, maxDiscoveryTime)
	defer cancel()
	path := versionPath(service)
	response, err := c.Get(ctx, service, Request{Scope: scope.ForPlatform(), Path: path})
	if err != nil {
		return fmt.Errorf("no answer from %s: %s", path, err.Error()) // Not wrapped, or a timeout would pass for the end of the retries.
	}
	defer response.Body.Close()
	if code := response.StatusCode; code >= http.StatusMultipleChoices && code != http.StatusNotModified {
		return fmt.Errorf("%s answered %d", path, code)
	}
	return nil
}

func (b *backend) isAvailable() bool {
	b.reportMu.Lock()
	defer b.reportMu.Unlock()
	return b.reported[apiregistrationv1.Available] == "Passed"
}

type condition = apiregistrationv1.APIServiceCondition

func met(what apiregistrationv1.APIServiceConditionType, reason, message string) condition {
	return condition{Type: what, Status: apiregistrationv1.ConditionTrue, Reason: reason, Message: message}
}

func unmet(what apiregistrationv1.APIServiceConditionType, reason string, err error) condition {
	return condition{Type: what, Status: apiregistrationv1.ConditionFalse, Reason: reason, Message: err.Error()}
}

// report logs a change of state once, and writes it to the APIService's status.
func (b *backend) report(ctx context.Context, s condition) {
	b.reportMu.Lock()
	defer b.reportMu.Unlock()
	if ctx.Err() != nil {
		return
	}
	changed := b.reported[s.Type] != s.Reason
	b.reported[s.Type] = s.Reason
	if changed {
		details := []any{"apiservice", b.service.Name, "condition", s.Type, "reason", s.Reason, "message", s.Message}
		if s.Status == apiregistrationv1.ConditionFalse && s.Reason != noSpec {
			klog.ErrorS(nil, "A backend is failing", details...)
		} else {
			klog.InfoS("A backend changed state", details...)
		}
	}
	service, err := b.APIServices.Get(b.service.Name)
	if err != nil {
		return
	}
	// Messages vary between probes and replicas, so only a new reason is worth a write.
	if current := helper.GetAPIServiceConditionByType(service, s.Type); current != nil && current.Reason == s.Reason {
		return
	}
	service = service.DeepCopy()
	s.LastTransitionTime = metav1.Now()
	helper.SetAPIServiceCondition(service, s)
	if _, err := b.Client.UpdateStatus(ctx, service, metav1.UpdateOptions{}); err != nil {
		klog.V(2).InfoS("The next probe will write an APIService's status", "apiservice", service.Name, "err", err)
	}
}

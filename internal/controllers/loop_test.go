package controllers

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// scheduled records when a loop asks to see a key again.
type scheduled struct {
	workqueue.TypedDelayingInterface[string]
	after []time.Duration
}

func (s *scheduled) Add(key string)                         { s.AddAfter(key, 0) }
func (s *scheduled) AddAfter(_ string, delay time.Duration) { s.after = append(s.after, delay) }

func TestWhenALoopLooksAgain(t *testing.T) {
	informer := clients.NewInformer(nil, &corev1.Namespace{}, kinds.Namespaces, nil)
	dayAgo := metav1.NewTime(time.Now().Add(-24 * time.Hour))
	require.NoError(t, informer.GetStore().Add(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "x", CreationTimestamp: dayAgo, DeletionTimestamp: &dayAgo}}))
	for name, test := range map[string]struct {
		outcome error
		after   []time.Duration
	}{
		"done":                  {},
		"waiting to be woken":   {outcome: fmt.Errorf("x: %w", ErrWaiting)},
		"unfinished":            {outcome: ErrUnfinished, after: []time.Duration{0}},
		"waiting for a backend": {outcome: ErrPolling, after: []time.Duration{maxPoll}},
		"failed":                {outcome: errors.New("no"), after: []time.Duration{time.Millisecond}},
		"failed at a cost":      {outcome: CostlyError{Err: errors.New("no")}, after: []time.Duration{maxPoll}},
	} {
		loop := Loop[*corev1.Namespace]{
			Informer: informer, Needs: IsDeleting[*corev1.Namespace], Reconcile: func(context.Context, *corev1.Namespace) error { return test.outcome },
		}
		queue := &scheduled{}
		loop.process(t.Context(), queue, workqueue.NewTypedItemExponentialFailureRateLimiter[string](time.Millisecond, maxBackoff), "x")
		assert.Equal(t, test.after, queue.after, name)
	}
}

func TestTruncateCutsNoLetterInTwo(t *testing.T) {
	assert.Equal(t, strings.Repeat("€", maxMessage/3), Truncate(strings.Repeat("€", maxMessage)))
}

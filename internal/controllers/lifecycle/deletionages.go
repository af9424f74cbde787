package lifecycle

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/metrics"
)

// runDeletionAges lets an alert find a stuck deletion with no series per tenant.
func (c *Controllers) runDeletionAges(ctx context.Context) {
	defer metrics.OldestDeletion.Reset()
	wait.UntilWithContext(ctx, func(context.Context) {
		metrics.OldestDeletion.WithLabelValues("Organization").Set(oldestDeletion(c.Directory.Organizations))
		metrics.OldestDeletion.WithLabelValues("Project").Set(oldestDeletion(c.Directory.Projects))
		metrics.OldestDeletion.WithLabelValues("Namespace").Set(oldestDeletion(c.Terminating))
	}, 15*time.Second)
}

func oldestDeletion[T clients.Object](informer clients.Informer[T]) (seconds float64) {
	for _, object := range informer.All() {
		if isDeleting(object) {
			seconds = max(seconds, time.Since(object.GetDeletionTimestamp().Time).Seconds())
		}
	}
	return seconds
}

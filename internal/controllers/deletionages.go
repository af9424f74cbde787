package controllers

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/metrics"
)

// runDeletionAges lets an alert find a stuck deletion with no series per tenant.
func (c *Controllers) runDeletionAges(ctx context.Context) {
	defer metrics.OldestDeletion.Reset()
	wait.UntilWithContext(ctx, func(context.Context) {
		metrics.OldestDeletion.WithLabelValues("Organization").Set(oldestDeletion(c.Directory.Organizations))
		metrics.OldestDeletion.WithLabelValues("Project").Set(oldestDeletion(c.Directory.Projects))
		metrics.OldestDeletion.WithLabelValues("Namespace").Set(max(oldestDeletion(c.PlatformNamespaces), oldestDeletion(c.ProjectNamespaces)))
	}, 15*time.Second)
}

func oldestDeletion(informer cache.SharedInformer) (seconds float64) {
	for _, object := range clients.All[metav1.Object](informer) {
		if isDeleting(object) {
			seconds = max(seconds, time.Since(object.GetDeletionTimestamp().Time).Seconds())
		}
	}
	return seconds
}

package lifecycle

import (
	"context"
	"strings"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/controllers/fairqueue"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

// runCRDBlockers says what holds a CRD. Upstream deletes the objects, and says only that it waits.
func (c *Controllers) runCRDBlockers(ctx context.Context) {
	loop[*apiextensionsv1.CustomResourceDefinition]{
		name: "crd-blockers", informer: c.CRDs, reconcile: c.nameCRDBlockers, needs: isDeleting[*apiextensionsv1.CustomResourceDefinition],
		// Most deletions are over by then.
		delay: time.Second,
		ownerOf: func(crd *apiextensionsv1.CustomResourceDefinition) fairqueue.Owner {
			return fairqueue.Owner{Part: crd.Name}
		},
		wakeOn: func(ctx context.Context, wake func(string)) {
			c.onProgress(ctx, func(at keys.Location) { wake(at.Resource.String()) })
		},
	}.run(ctx)
}

func (c *Controllers) nameCRDBlockers(ctx context.Context, cached *apiextensionsv1.CustomResourceDefinition) error {
	records, _ := c.Source.Mirror.List(mirror.Prefix(c.Source.Mirror.Root.Collection(schema.ParseGroupResource(cached.Name))))
	if len(records) == 0 {
		return nil
	}
	blockers := make([]string, len(records))
	for i, record := range records[:min(len(records), maxNamed)] {
		blockers[i] = c.Source.Mirror.Root.Parse(record.Key).String()
		if object, err := c.Source.Metadata(ctx, record); err == nil && len(object.Finalizers) > 0 {
			blockers[i] += " (finalizers: " + strings.Join(object.Finalizers, ", ") + ")"
		}
	}
	message := truncate(describeWait(blockers))
	if current := apihelpers.FindCRDCondition(cached, kinds.ObjectsRemaining); current != nil && current.Message == message {
		return nil
	}
	crd := cached.DeepCopy()
	apihelpers.SetCRDCondition(crd, apiextensionsv1.CustomResourceDefinitionCondition{
		Type: kinds.ObjectsRemaining, Status: apiextensionsv1.ConditionTrue, Reason: "DeletionWaits", Message: message,
	})
	_, err := c.CRDClient.UpdateStatus(atPlatform(ctx), crd, metav1.UpdateOptions{})
	return ignore(apierrors.IsNotFound, err)
}

package deletion

import (
	"context"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/controllers/fairqueue"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

// CRDs says what holds the deletion of one of the platform's. Upstream deletes the objects, and says only that it waits.
type CRDs struct {
	Emptier
	// Routed is routed by context.
	Routed apiextensionsclient.CustomResourceDefinitionInterface
}

// Run is a controller.
func (c CRDs) Run(ctx context.Context) {
	controllers.Loop[*apiextensionsv1.CustomResourceDefinition]{
		Name: "crd-blockers", Informer: c.Resolver.CRDs, Reconcile: c.nameCRDBlockers, Needs: controllers.IsDeleting[*apiextensionsv1.CustomResourceDefinition],
		// Most deletions are over by then.
		Delay: time.Second,
		OwnerOf: func(crd *apiextensionsv1.CustomResourceDefinition) fairqueue.Owner {
			return fairqueue.Owner{Part: crd.Name}
		},
		WakeOn: func(ctx context.Context, wake func(string)) {
			c.OnProgress(ctx, func(at keys.Location) { wake(at.Resource.String()) })
		},
	}.Run(ctx)
}

func (c CRDs) nameCRDBlockers(ctx context.Context, cached *apiextensionsv1.CustomResourceDefinition) error {
	records, _ := c.Source.Mirror.List(mirror.Prefix(c.Source.Mirror.Root.Collection(schema.ParseGroupResource(cached.Name))))
	if len(records) == 0 {
		return nil
	}
	blockers := make([]string, len(records))
	for i, record := range records[:min(len(records), MaxNamed)] {
		blockers[i] = c.Source.Mirror.Root.Parse(record.Key).String()
		if object, err := c.Source.Metadata(ctx, record); err == nil {
			blockers[i] = Describe(blockers[i], object.Finalizers)
		}
	}
	message := WaitingFor(blockers...)
	if current := apihelpers.FindCRDCondition(cached, kinds.ObjectsRemaining); current != nil && current.Message == message {
		return nil
	}
	crd := cached.DeepCopy()
	apihelpers.SetCRDCondition(crd, apiextensionsv1.CustomResourceDefinitionCondition{
		Type: kinds.ObjectsRemaining, Status: apiextensionsv1.ConditionTrue, Reason: "DeletionWaits", Message: message,
	})
	_, err := c.Routed.UpdateStatus(controllers.AtPlatform(ctx), crd, metav1.UpdateOptions{})
	return clients.IgnoreNotFound(err)
}

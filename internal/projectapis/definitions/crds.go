package definitions

import (
	"context"
	"errors"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/controllers/deletion"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// CRDs names, establishes and finalizes each project's. Upstream's controllers see only the platform's.
type CRDs struct {
	deletion.Emptier
	Index *projectapis.Index
	// Routed is routed by context.
	Routed apiextensionsclient.CustomResourceDefinitionInterface
}

// Run is a controller.
func (c CRDs) Run(ctx context.Context) {
	controllers.Loop[*resourcemanager.Project]{
		Name: "own-crds", Informer: c.Directory.Projects, Reconcile: c.keepAll, OwnerOf: controllers.OwnerOfProject,
		Needs: func(project *resourcemanager.Project) bool {
			return c.Index.HoldsDefinitions(scope.ForProject(project.Name))
		},
		WakeOn: func(ctx context.Context, wake func(string)) {
			context.AfterFunc(ctx, c.Source.Mirror.Subscribe(func(at keys.Location, change mirror.Change) {
				switch {
				case at.IsOwn && (at.Resource == kinds.CRDs || change.New == nil):
					wake(at.Segment)
				case (at.Resource == kinds.CRDs || at.Resource == kinds.APIServices) && (change.Old == nil || change.New == nil):
					if c.Index.CRDsInGroup(schema.ParseGroupResource(at.Name).Group) > 0 {
						for _, project := range c.Index.Projects() {
							wake(project)
						}
					}
				}
			}))
		},
	}.Run(ctx)
}

func (c CRDs) keepAll(ctx context.Context, project *resourcemanager.Project) (outcome error) {
	s, ends := scope.ForProject(project.Name), time.Now().Add(deletion.Turn)
	ctx = scope.WithScope(ctx, s)
	// Two CRDs may ask for one name, so each is judged by what the writes before it have left.
	if _, err := c.Source.Mirror.CatchUp(ctx); err != nil {
		return err
	}
	for _, listed := range c.Index.Of(ctx, s).Kinds {
		own := c.Index.Of(ctx, s)
		kind := own.Kind(listed.Resource)
		if kind == nil || kind.Problem != nil {
			continue
		}
		hasWritten, err := c.keep(ctx, own, kind)
		outcome = errors.Join(outcome, err)
		if !hasWritten {
			continue
		}
		if _, err := c.Source.Mirror.CatchUp(ctx); err != nil {
			return err
		}
		if time.Now().After(ends) {
			return controllers.ErrUnfinished
		}
	}
	return outcome
}

func (c CRDs) keep(ctx context.Context, own *projectapis.APIs, kind *projectapis.Kind) (hasWritten bool, outcome error) {
	facts := projectapis.Facts{PlatformHasGroup: c.Index.PlatformHasGroup(kind.Resource.Group)}
	if kind.AwaitsCleanup {
		var blockers []string
		blockers, outcome = c.deleteObjectsOf(ctx, kind)
		if len(blockers) == 0 && outcome == nil {
			return true, c.release(ctx, kind)
		}
		facts.WaitsFor = deletion.WaitingFor(blockers...)
	}
	status := own.StatusFor(kind, facts)
	if status.IsShownBy(kind) {
		return false, outcome
	}
	crd, err := c.Index.CRD(ctx, kind)
	if err == nil {
		status.ApplyTo(crd)
		_, err = c.Routed.UpdateStatus(ctx, crd, metav1.UpdateOptions{})
	}
	return true, errors.Join(outcome, err)
}

// deleteObjectsOf returns those that are still there.
func (c CRDs) deleteObjectsOf(ctx context.Context, kind *projectapis.Kind) (blockers []string, _ error) {
	s := request.Scope(ctx)
	stored, isServed := c.Resolver.In(ctx, s).Stored(kind.Resource)
	if !isServed || c.Index.Count(s, kind.Resource) == 0 {
		return nil, nil
	}
	crd := deletion.Holder{Scope: s, Key: c.Source.Mirror.Root.OwnPrefix(kinds.CRDs, s.Name, "") + kind.Resource.String()}
	blockers, outcome := c.Empty(ctx, crd, []resources.Resource{stored})
	if controllers.IsWaiting(outcome) {
		return blockers, nil
	}
	return blockers, outcome
}

func (c CRDs) release(ctx context.Context, kind *projectapis.Kind) error {
	crd, err := c.Index.CRD(ctx, kind)
	if err != nil {
		return err
	}
	patch := clients.MetadataPatch{ResourceVersion: crd.ResourceVersion, Finalizers: clients.Without(crd.Finalizers, apiextensionsv1.CustomResourceCleanupFinalizer)}
	_, err = c.Routed.Patch(ctx, crd.Name, types.MergePatchType, patch.JSON(), metav1.PatchOptions{})
	return clients.IgnoreNotFound(err)
}

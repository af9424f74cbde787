package lifecycle

import (
	"context"
	"errors"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// runOwnCRDs names, establishes and finalizes each project's CRDs. Upstream's controllers see only the platform's.
func (c *Controllers) runOwnCRDs(ctx context.Context) {
	loop[*resourcemanager.Project]{
		name: "own-crds", informer: c.Directory.Projects, reconcile: c.keepOwnCRDs, ownerOf: ownerOfProject,
		needs: func(project *resourcemanager.Project) bool {
			return c.OwnAPIs.HoldsDefinitions(scope.ForProject(project.Name))
		},
		wakeOn: func(ctx context.Context, wake func(string)) {
			context.AfterFunc(ctx, c.Source.Mirror.Subscribe(func(at keys.Location, change mirror.Change) {
				switch {
				case at.IsOwn && (at.Resource == kinds.CRDs || change.New == nil):
					wake(at.Segment)
				case (at.Resource == kinds.CRDs || at.Resource == kinds.APIServices) && (change.Old == nil || change.New == nil):
					if c.OwnAPIs.CRDsInGroup(schema.ParseGroupResource(at.Name).Group) > 0 {
						for _, project := range c.OwnAPIs.Projects() {
							wake(project)
						}
					}
				}
			}))
		},
	}.run(ctx)
}

func (c *Controllers) keepOwnCRDs(ctx context.Context, project *resourcemanager.Project) (outcome error) {
	s, ends := scope.ForProject(project.Name), time.Now().Add(deletionTurn)
	ctx = scope.WithScope(ctx, s)
	// Two CRDs may ask for one name, so each is judged by what the writes before it have left.
	if _, err := c.Source.Mirror.CatchUp(ctx); err != nil {
		return err
	}
	for _, listed := range c.OwnAPIs.Of(ctx, s).Kinds {
		own := c.OwnAPIs.Of(ctx, s)
		kind := own.Kind(listed.Resource)
		if kind == nil || kind.Problem != nil {
			continue
		}
		hasWritten, err := c.keepOwnCRD(ctx, own, kind)
		outcome = errors.Join(outcome, err)
		if !hasWritten {
			continue
		}
		if _, err := c.Source.Mirror.CatchUp(ctx); err != nil {
			return err
		}
		if time.Now().After(ends) {
			return errUnfinished
		}
	}
	return outcome
}

func (c *Controllers) keepOwnCRD(ctx context.Context, own *projectapis.APIs, kind *projectapis.Kind) (hasWritten bool, outcome error) {
	facts := projectapis.Facts{PlatformHasGroup: c.OwnAPIs.PlatformHasGroup(kind.Resource.Group)}
	if kind.AwaitsCleanup {
		var blockers []string
		blockers, outcome = c.deleteObjectsOf(ctx, kind)
		if len(blockers) == 0 && outcome == nil {
			return true, c.releaseOwnCRD(ctx, kind)
		}
		facts.WaitsFor = truncate(describeWait(blockers))
	}
	status := own.StatusFor(kind, facts)
	if status.IsShownBy(kind) {
		return false, outcome
	}
	crd, err := c.OwnAPIs.CRD(ctx, kind)
	if err == nil {
		status.ApplyTo(crd)
		_, err = c.CRDClient.UpdateStatus(ctx, crd, metav1.UpdateOptions{})
	}
	return true, errors.Join(outcome, err)
}

// deleteObjectsOf returns those that are still there.
func (c *Controllers) deleteObjectsOf(ctx context.Context, kind *projectapis.Kind) (blockers []string, _ error) {
	s := request.Scope(ctx)
	d := doomed{scope: s, key: c.Source.Mirror.Root.OwnPrefix(kinds.CRDs, s.Name, "") + kind.Resource.String()}
	resources := []catalog.Resource{kind.AsStored()}
	if !kind.IsEstablished() || len(c.storedIn(d, resources[0])) == 0 {
		return nil, nil
	}
	if err := c.deleteForATurn(ctx, d, resources); err != nil {
		return nil, err
	}
	return c.sweep(ctx, resources)
}

func (c *Controllers) releaseOwnCRD(ctx context.Context, kind *projectapis.Kind) error {
	crd, err := c.OwnAPIs.CRD(ctx, kind)
	if err != nil {
		return err
	}
	patch := clients.MetadataPatch{ResourceVersion: crd.ResourceVersion, Finalizers: clients.Without(crd.Finalizers, apiextensionsv1.CustomResourceCleanupFinalizer)}
	_, err = c.CRDClient.Patch(ctx, crd.Name, types.MergePatchType, patch.JSON(), metav1.PatchOptions{})
	return ignore(apierrors.IsNotFound, err)
}

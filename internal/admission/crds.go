package admission

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
)

func isShippedCRD(ctx context.Context, a admission.Attributes) bool {
	return !inProject(ctx) && a.GetResource().GroupResource() == kinds.CRDs && kinds.IsShipped(schema.ParseGroupResource(nameOf(a)))
}

// changedCRD returns nils unless the request updates a CRD.
func changedCRD(a admission.Attributes) (crd, old *apiextensions.CustomResourceDefinition) {
	crd, _ = a.GetObject().(*apiextensions.CustomResourceDefinition)
	old, _ = a.GetOldObject().(*apiextensions.CustomResourceDefinition)
	if crd == nil || old == nil {
		return nil, nil
	}
	return crd, old
}

// keepShippedCRDs turns a client's change to one of the shipped CRDs into none. A definition that lacks a field
// would prune it from every object that is written. It does not refuse, so that a folder of CRDs with one of these still applies.
func keepShippedCRDs(ctx context.Context, a admission.Attributes) error {
	crd, old := changedCRD(a)
	if crd == nil || !isShippedCRD(ctx, a) || tenants.IsServer(a.GetUserInfo()) {
		return nil
	}
	resourceVersion := crd.ResourceVersion
	old.DeepCopyInto(crd)
	crd.ResourceVersion = resourceVersion
	warning.AddWarning(ctx, "", fmt.Sprintf("%s is defined by the server itself, and has been left as it is", old.Name))
	return nil
}

// protectShippedCRDs stops one `kubectl delete crd` from deleting every tenant, and a webhook from undoing keepShippedCRDs.
func protectShippedCRDs(ctx context.Context, a admission.Attributes) error {
	switch crd, old := changedCRD(a); {
	case !isShippedCRD(ctx, a):
		return nil
	case a.GetOperation() == admission.Delete:
		return forbidden(a, "the server needs this kind, and deleting its definition would delete all of its objects")
	case crd != nil && !tenants.IsServer(a.GetUserInfo()) && !equality.Semantic.DeepEqual(crd.Spec, old.Spec):
		return forbidden(a, "the server defines this kind itself, and a webhook or a policy has changed the definition")
	default:
		return nil
	}
}

// checkStoredVersions refuses to say that no object is stored in a version while one is. The version could then be removed,
// and the object would be unreadable. An operator who has rewritten what kubectl lists has not seen the projects' objects.
func (d Dependencies) checkStoredVersions(ctx context.Context, a admission.Attributes) error {
	crd, old := changedCRD(a)
	if crd == nil {
		return nil
	}
	retired := sets.New(old.Status.StoredVersions...).Delete(crd.Status.StoredVersions...)
	// A write that was in progress may have stored an object in a version after it was retired.
	dropped := retired.Clone()
	for _, version := range old.Spec.Versions {
		if !slices.ContainsFunc(crd.Spec.Versions, func(kept apiextensions.CustomResourceDefinitionVersion) bool { return kept.Name == version.Name }) {
			dropped.Insert(version.Name)
		}
	}
	if len(dropped) == 0 {
		return nil
	}
	resource := schema.ParseGroupResource(old.Name)
	survey, remedy := d.Survey(ctx, resource), "apiserver migrate "+old.Name
	if s := request.Scope(ctx); s.IsProject() {
		survey, remedy = d.OwnAPIs.Survey(ctx, s.Name, resource), fmt.Sprintf("kubectl get %s -A -o json | kubectl replace -f -", old.Name)
	}
	for stored, err := range survey {
		switch {
		case err != nil:
			return err
		case stored.Version == "" && len(retired) > 0:
			return forbidden(a, fmt.Sprintf("%s cannot be read, and may be stored in a version that this removes: mend or delete it first", stored.At))
		case dropped.Has(stored.Version):
			return forbidden(a, fmt.Sprintf("%s is still stored as %s: run `%s` first", stored.At, stored.Version, remedy))
		}
	}
	return nil
}

// protectProjectsObjects stops one `kubectl delete crd` from deleting customers' objects, which no list at the platform shows.
func (d Dependencies) protectProjectsObjects(ctx context.Context, a admission.Attributes) error {
	crd, isCRD := a.GetOldObject().(*apiextensions.CustomResourceDefinition)
	if !isCRD || a.GetOperation() != admission.Delete || inProject(ctx) || crd.DeletionTimestamp != nil || crd.Annotations[kinds.DeleteObjectsAnnotation] == "true" {
		return nil
	}
	held, projects, err := d.CountInProjects(ctx, schema.ParseGroupResource(crd.Name))
	if err != nil || held == 0 {
		return err
	}
	return forbidden(a, fmt.Sprintf("projects hold its objects (%d in %d projects), which would be deleted with it: list them at /projects/-/control-plane; "+
		"to delete them all, first run `kubectl annotate crd %s %s=true`", held, projects, crd.Name, kinds.DeleteObjectsAnnotation))
}

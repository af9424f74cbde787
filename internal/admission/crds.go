package admission

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// changedCRD returns nils unless the request updates a CRD.
func changedCRD(a admission.Attributes) (crd, old *apiextensions.CustomResourceDefinition) {
	crd, _ = a.GetObject().(*apiextensions.CustomResourceDefinition)
	old, _ = a.GetOldObject().(*apiextensions.CustomResourceDefinition)
	if crd == nil || old == nil {
		return nil, nil
	}
	return crd, old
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
	remedy := "apiserver migrate " + old.Name
	if inProject(ctx) {
		remedy = fmt.Sprintf("kubectl get %s -A -o json | kubectl replace -f -", old.Name)
	}
	for stored, err := range d.Tenancy.Source.Survey(ctx, d.Tenancy.Source.Mirror.Root.DefinedIn(request.Scope(ctx), schema.ParseGroupResource(old.Name)), nil) {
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
	held, projects, err := d.Tenancy.CountInProjects(ctx, schema.ParseGroupResource(crd.Name))
	if err != nil || held == 0 {
		return err
	}
	return forbidden(a, fmt.Sprintf("projects hold its objects (%d in %d projects), which would be deleted with it: list them at /projects/-/control-plane; "+
		"to delete them all, first run `kubectl annotate crd %s %s=true`", held, projects, crd.Name, kinds.DeleteObjectsAnnotation))
}

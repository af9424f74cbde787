package stores

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
)

// seesAnyVersion judges a CRD that has gone, or that serves nothing, by the rules that name no version.
func (s visibleCRDs) seesAnyVersion(ctx context.Context, resource schema.GroupResource) bool {
	isServed := false
	if crd, found := s.Tenancy.Resolver.CRDs.Find(resource.String()); found {
		for _, version := range crd.Spec.Versions {
			if version.Served && s.Sees(ctx, resource.WithVersion(version.Name)) {
				return true
			}
			isServed = isServed || version.Served
		}
	}
	return !isServed && s.Sees(ctx, resource.WithVersion(""))
}

// inShownVersions returns the platform's CRDs as a request's project is shown them.
func (s visibleCRDs) inShownVersions(ctx context.Context) *objects.Store {
	if !s.MayHideVersions() {
		return s.ofPlatform // Its readers share what they decode.
	}
	return s.ofPlatform.Editing(func(object metav1.Object, at keys.Location) {
		if resource := schema.ParseGroupResource(at.Name); !at.IsOwn {
			keepVersions(object.(*apiextensions.CustomResourceDefinition), func(version string) bool { return s.Sees(ctx, resource.WithVersion(version)) })
		}
	})
}

// keepVersions leaves a CRD that is valid, with one version for storage, and that names no other version anywhere.
func keepVersions(crd *apiextensions.CustomResourceDefinition, isShown func(version string) bool) {
	spec, before := &crd.Spec, len(crd.Spec.Versions)
	spec.Versions = slices.DeleteFunc(spec.Versions, func(v apiextensions.CustomResourceDefinitionVersion) bool { return !isShown(v.Name) })
	if len(spec.Versions) == before {
		return
	}
	// It is a copy of the whole CRD, as it was applied.
	delete(crd.Annotations, corev1.LastAppliedConfigAnnotation)
	stored := slices.DeleteFunc(crd.Status.StoredVersions, func(version string) bool { return !isShown(version) })
	if len(spec.Versions) > 0 {
		spec.Version = spec.Versions[0].Name
		if !slices.ContainsFunc(spec.Versions, func(v apiextensions.CustomResourceDefinitionVersion) bool { return v.Storage }) {
			spec.Versions[0].Storage = true
			stored = sets.List(sets.New(stored...).Insert(spec.Version))
		}
	}
	crd.Status.StoredVersions = stored
}

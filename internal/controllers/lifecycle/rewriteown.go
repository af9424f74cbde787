package lifecycle

import (
	"context"
	"iter"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// A migration of a resource also takes what projects store under that name as their own. One of keys.OwnKinds takes all that they so store.

func (r *rewrite) covers(own schema.GroupResource) bool {
	return r.resource == keys.OwnKinds || r.resource == own
}

// survey yields the objects of the platform's resource, and then projects' own.
func (r *rewrite) survey(ctx context.Context) iter.Seq2[objects.Stored, error] {
	return func(yield func(objects.Stored, error) bool) {
		for _, part := range []iter.Seq2[objects.Stored, error]{
			r.Source.Survey(ctx, r.Source.Mirror.Root.Collection(r.resource), nil),
			r.Source.Survey(ctx, r.Source.Mirror.Root.Collection(keys.OwnKinds), func(at keys.Location) bool { return r.covers(at.Resource) }),
		} {
			for stored, err := range part {
				if !yield(stored, err) {
					return
				}
			}
		}
	}
}

// ownKinds yields each kind that the migration covers, with its project.
func (r *rewrite) ownKinds(ctx context.Context) iter.Seq2[scope.Scope, *projectapis.Kind] {
	return func(yield func(scope.Scope, *projectapis.Kind) bool) {
		for _, name := range r.OwnAPIs.Projects() {
			project := scope.ForProject(name)
			for _, kind := range r.OwnAPIs.Of(ctx, project).Established() {
				if r.covers(kind.Resource) && !yield(project, kind) {
					return
				}
			}
		}
	}
}

func (r *rewrite) isDefinedByProjects(ctx context.Context) bool {
	for range r.ownKinds(ctx) {
		return true
	}
	return r.resource == keys.OwnKinds
}

// ownStorageVersion is empty for a definition, and for an object whose CRD has gone.
func (r *rewrite) ownStorageVersion(ctx context.Context, at keys.Location) string {
	if kind := r.OwnAPIs.Of(ctx, at.Scope()).Kind(at.Resource); kind != nil && kind.IsEstablished() {
		return kind.AsStored().Version
	}
	return ""
}

// retireProjectsOldVersions passes over a CRD that its project has changed meanwhile, so that no tenant can keep a migration from ending.
func (r *rewrite) retireProjectsOldVersions(ctx context.Context) error {
	for project, kind := range r.ownKinds(ctx) {
		crd, err := r.OwnAPIs.CRD(ctx, kind)
		if only := []string{kind.AsStored().Version}; err == nil && !slices.Equal(crd.Status.StoredVersions, only) {
			crd.Status.StoredVersions = only
			_, err = r.CRDClient.UpdateStatus(scope.WithScope(ctx, project), crd, metav1.UpdateOptions{})
		}
		if err != nil && !apierrors.IsConflict(err) && !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

package stores

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	upstream "k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// visibleCRDs shows a project, beside its own CRDs, the platform's definitions of the kinds that it sees, and nothing in them about other projects.
type visibleCRDs struct {
	// Store has only a project's own, in a project.
	*storage.Store
	Stores
	ofPlatform *objects.Store
}

// hideOthersObjects also clears upstream's message, which quotes the errors of deleting other projects' objects.
func hideOthersObjects(object metav1.Object, at keys.Location) {
	if at.IsOwn {
		return
	}
	crd := object.(*apiextensions.CustomResourceDefinition)
	// In a project, this annotation tells its own CRDs from the platform's.
	delete(crd.Annotations, scope.ProjectAnnotation)
	status := &crd.Status
	status.Conditions = slices.DeleteFunc(status.Conditions, func(c apiextensions.CustomResourceDefinitionCondition) bool { return c.Type == kinds.ObjectsRemaining })
	for i, condition := range status.Conditions {
		if condition.Type == apiextensions.Terminating {
			status.Conditions[i].Message = ""
		}
	}
}

// ownSpan returns the project's own keys that match a key which upstream made.
func (s visibleCRDs) ownSpan(ctx context.Context, key string, recursive bool) mirror.Span {
	prefix := s.Tenancy.Source.Mirror.Root.OwnPrefix(kinds.CRDs, request.Scope(ctx).Name, "")
	if recursive {
		return mirror.Prefix(prefix)
	}
	return mirror.Span{Key: prefix + path.Base(key)}
}

// showsPlatforms reports whether the project is shown the platform's CRD of a name, which is PLURAL.GROUP.
func (s visibleCRDs) showsPlatforms(ctx context.Context, name string) bool {
	resource := schema.ParseGroupResource(name)
	return s.seesAnyVersion(ctx, resource) && !s.Index.Of(ctx, request.Scope(ctx)).Owns(resource.Group) && s.Tenancy.Source.Mirror.Get(s.ownSpan(ctx, name, false).Key) == nil
}

// meansPlatforms reports whether a project's request for one key is about the platform's CRD.
func (s visibleCRDs) meansPlatforms(ctx context.Context, key string) bool {
	return request.Scope(ctx).IsProject() && s.showsPlatforms(ctx, path.Base(key))
}

func (s visibleCRDs) shown(ctx context.Context) *objects.Store {
	return s.inShownVersions(ctx).Where(func(at keys.Location, _ *mirror.Record) bool { return at.IsOwn || s.showsPlatforms(ctx, at.Name) })
}

func (s visibleCRDs) Get(ctx context.Context, key string, opts upstream.GetOptions, out runtime.Object) error {
	if s.meansPlatforms(ctx, key) {
		// If the platform has none, another replica may have just stored the project's.
		if err := s.inShownVersions(ctx).Get(ctx, key, opts, out); !upstream.IsNotFound(err) {
			return err
		}
	}
	return s.Store.Get(ctx, key, opts, out)
}

// GetList gives a project that has CRDs of its own everything in one page, as a server may.
func (s visibleCRDs) GetList(ctx context.Context, key string, opts upstream.ListOptions, list runtime.Object) error {
	if !request.Scope(ctx).IsProject() || request.Info(ctx).Verb == "deletecollection" {
		return s.Store.GetList(ctx, key, opts, list)
	}
	request.From(ctx).Pages = nil // Each of these lists is only part of the answer.
	merged, own := list.(*apiextensions.CustomResourceDefinitionList), &apiextensions.CustomResourceDefinitionList{}
	if err := s.shown(ctx).GetList(ctx, key, opts, merged); err != nil {
		return err
	}
	records, _ := s.Tenancy.Source.Mirror.List(s.ownSpan(ctx, key, opts.Recursive))
	if opts.Predicate.Continue != "" || len(records) == 0 && opts.ResourceVersionMatch != metav1.ResourceVersionMatchExact {
		return nil
	}
	opts.Predicate.Limit = 0
	if merged.Continue != "" {
		return s.GetList(ctx, key, opts, list)
	}
	opts.ResourceVersion, opts.ResourceVersionMatch = merged.ResourceVersion, metav1.ResourceVersionMatchExact
	if err := s.Store.GetList(ctx, key, opts, own); err != nil {
		return err
	}
	merged.Items = append(merged.Items, own.Items...)
	slices.SortFunc(merged.Items, func(a, b apiextensions.CustomResourceDefinition) int { return cmp.Compare(a.Name, b.Name) })
	return nil
}

func (s visibleCRDs) Watch(ctx context.Context, key string, opts upstream.ListOptions) (watch.Interface, error) {
	if request.Scope(ctx).IsProject() {
		return s.shown(ctx).AlsoWatching(s.ownSpan(ctx, key, opts.Recursive)).Watch(ctx, key, opts)
	}
	return s.Store.Watch(ctx, key, opts)
}

// GuaranteedUpdate is also where the deletion of a CRD starts.
func (s visibleCRDs) GuaranteedUpdate(
	ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *upstream.Preconditions, tryUpdate upstream.UpdateFunc, cached runtime.Object,
) error {
	copied, name := s.Tenancy.Source.Mirror, path.Base(key)
	if s.meansPlatforms(ctx, key) && copied.Get(copied.Root.Collection(kinds.CRDs)+name) != nil {
		return apierrors.NewForbidden(kinds.CRDs, name, errors.New("it is the platform's, and a project can only read it"))
	}
	return s.Store.GuaranteedUpdate(ctx, key, out, ignoreNotFound, preconditions, tryUpdate, cached)
}

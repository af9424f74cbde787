package protection

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// These describe one protected object, or return nothing. They search when a holder is deleted, so no write pays for an index.

// findInTenant searches a project or the platform, in one namespace if it is given one.
func (g *Guard) findInTenant(ctx context.Context, in scope.Scope, namespace string) (string, error) {
	stored, err := g.ContentsOf(ctx, in)
	if err != nil {
		return "", err
	}
	delete(stored, kinds.Events)
	prefixes := g.Source.Mirror.Root.PrefixesOf(in, maps.Keys(stored), namespace)
	found, err := g.findStored(ctx, prefixes, namespace)
	if found != "" || err != nil {
		return found, err
	}
	return g.findInBackends(ctx, in, namespace), nil
}

// findOfKind searches what a CRD defines. For one of the platform's, that is in every project.
func (g *Guard) findOfKind(ctx context.Context, definedIn scope.Scope, resource schema.GroupResource) (string, error) {
	if _, err := g.Source.Mirror.CatchUp(ctx); err != nil {
		return "", err
	}
	return g.findStored(ctx, []string{g.Source.Mirror.Root.DefinedIn(definedIn, resource)}, "")
}

func (g *Guard) findStored(ctx context.Context, prefixes []string, namespace string) (string, error) {
	for _, prefix := range prefixes {
		records, _ := g.Source.Mirror.List(mirror.Prefix(prefix))
		for _, record := range records {
			request.Yield(ctx)
			at := g.Source.Mirror.Root.Parse(record.Key)
			if namespace != "" && at.Namespace != namespace || !objects.MayBeProtected(record) {
				continue
			}
			switch object, err := g.Source.Metadata(ctx, record); {
			case errors.Is(err, objects.ErrMayPass):
				return "", apistatus.Unavailable("cannot tell just now whether %s is protected", describe(at.Scope(), at.Resource, at.Namespace, at.Name))
			case err == nil && isProtected(object):
				return describeObject(at.Scope(), at.Resource, object), nil
			}
		}
	}
	return "", nil
}

func describeObject(in scope.Scope, resource schema.GroupResource, object metav1.Object) string {
	return describe(in, resource, object.GetNamespace(), object.GetName())
}

func describe(in scope.Scope, resource schema.GroupResource, namespace, name string) string {
	return fmt.Sprintf("%s %q in %s", resource, path.Join(namespace, name), in)
}

package transfer

import (
	"context"
	"errors"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// inventory returns a manifest of the kinds to read. Their counts are known only if its revision is.
func (c Client) inventory(ctx context.Context) (Manifest, error) {
	m := Manifest{Project: c.Scope.Name, ExportedAt: metav1.Now()}
	if c.Scope.Type == scope.Organization {
		m.Kinds = slices.DeleteFunc(builtInKinds(), func(k Kind) bool { return k.groupResource() != kinds.Roles && k.groupResource() != kinds.RoleBindings })
		return m, nil
	}
	used, err := c.Usages.Get(ctx, c.Scope.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		m.Notes = append(m.Notes, "the server did not give the project's usage, so kinds that its discovery hides may be missing")
		m.Kinds, err = c.discover(ctx)
		return m, err
	}
	if err != nil {
		return m, err
	}
	m.Revision = used.ResourceVersion
	for _, held := range used.Resources {
		if held.Objects > 0 {
			m.Kinds = append(m.Kinds, Kind{Resource: held.Resource, Version: held.Version, Kind: held.Kind, Objects: int(held.Objects)})
		}
	}
	for _, served := range used.Backends {
		m.Kinds = append(m.Kinds, Kind{Resource: served.Resource, Version: served.Version, Kind: served.Kind, Separately: true})
	}
	return m, nil
}

// builtInKinds are those that any project may hold.
func builtInKinds() (found []Kind) {
	for _, r := range catalog.BuiltIn() {
		if resource := r.GroupResource(); kinds.IsBuiltInGroup(r.Group) && kinds.ClassOf(resource) == kinds.PerProject && resource != kinds.EventsV1 {
			found = append(found, Kind{Resource: resource.String(), Version: r.Version, Kind: r.Kind})
		}
	}
	return found
}

func (c Client) discover(ctx context.Context) ([]Kind, error) {
	lists, err := c.Kube.Discovery().ServerPreferredResources()
	found := builtInKinds()
	var partial *discovery.ErrGroupDiscoveryFailed
	if errors.As(err, &partial) {
		// With no version, each fails the export by name, unless it is excluded.
		for gv := range partial.Groups {
			found = append(found, Kind{Resource: "*." + gv.Group, Separately: true})
		}
	} else if err != nil {
		return nil, err
	}
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "create"}}, lists) {
		gv := schema.FromAPIVersionAndKind(list.GroupVersion, "").GroupVersion()
		for _, r := range list.APIResources {
			if resource := gv.WithResource(r.Name).GroupResource(); kinds.IsExtension(resource) {
				// A backend might answer for our revision with one of its own, so only a CRD's kind is read at it.
				crd, err := send(ctx, c.request(http.MethodGet, crdKind, "", resource.String()), asMetadata, nil)
				if err == nil && !isPlatforms(crdKind, crd) && !slices.Contains(found, crdKind) {
					found = append(found, definitionKinds()...)
				}
				found = append(found, Kind{Resource: resource.String(), Version: gv.Version, Kind: r.Kind, Separately: err != nil})
			}
		}
	}
	return found, nil
}

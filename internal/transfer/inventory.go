package transfer

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// inventory returns a manifest of the kinds to read. Their counts are known only if its revision is.
func (c Client) inventory(ctx context.Context) (Manifest, error) {
	m := Manifest{ExportedAt: metav1.Now()}
	if c.Scope.Type == scope.Organization {
		m.Organization = c.Scope.Name
		m.Kinds = slices.DeleteFunc(builtInKinds(), func(k Kind) bool { return k.groupResource() != kinds.Roles && k.groupResource() != kinds.RoleBindings })
		m.Notes = c.whatStaysInOrganization(ctx)
		return m, nil
	}
	m.Project = c.Scope.Name
	used, err := c.Usages.Get(ctx, c.Scope.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		m.Notes = append(m.Notes, "the server did not give the project's usage, so kinds that its discovery hides may be missing")
		err := c.discover(ctx, &m)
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

// identityGroup is Milo's window on an identity service. Its kinds are not stored, and cannot even be listed with no such service.
const identityGroup = "identity.miloapis.com"

// storedKinds returns what discovery shows that can be listed and created, and the groups that do not answer.
func (c Client) storedKinds() (found []catalog.Resource, silent []string, _ error) {
	lists, err := c.Kube.Discovery().ServerPreferredResources()
	failed, isPartial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !isPartial {
		return nil, nil, err
	}
	for gv := range failed {
		silent = append(silent, gv.Group)
	}
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "create"}}, lists) {
		gv := schema.FromAPIVersionAndKind(list.GroupVersion, "").GroupVersion()
		for _, r := range list.APIResources {
			found = append(found, catalog.Resource{GroupVersionResource: gv.WithResource(r.Name), Kind: r.Kind, Namespaced: r.Namespaced})
		}
	}
	return found, silent, nil
}

func kindOf(r catalog.Resource) Kind {
	return Kind{Resource: r.GroupResource().String(), Version: r.Version, Kind: r.Kind}
}

// discover fills the manifest for a source with no usages, such as Milo.
func (c Client) discover(ctx context.Context, m *Manifest) error {
	shown, silent, err := c.storedKinds()
	if err != nil {
		return err
	}
	// Discovery may hide these, so each is tried. Milo has no ServiceAccounts at all.
	for _, kind := range builtInKinds() {
		if _, err := c.holdsAny(ctx, kind, ""); !apierrors.IsNotFound(err) {
			m.Kinds = append(m.Kinds, kind)
		}
	}
	for _, group := range silent {
		// With no version, each fails the export by name, unless it is excluded.
		shown = append(shown, catalog.Resource{GroupVersionResource: schema.GroupVersionResource{Group: group, Resource: "*"}})
	}
	for _, r := range shown {
		kind, resource := kindOf(r), r.GroupResource()
		switch isPerProject := kinds.ClassOf(resource) == kinds.PerProject; {
		case r.Group == identityGroup:
			m.Notes = append(m.Notes, kind.Resource+" are left out, because Milo does not store them: they stay in your identity service")
		case kinds.IsExtension(resource):
			// A backend might answer for our revision with one of its own, so only a CRD's kind is read at it.
			crd, err := send(ctx, c.request(http.MethodGet, crdKind, "", resource.String()), asMetadata, nil)
			if err == nil && !isPlatforms(crdKind, crd) && !slices.Contains(m.Kinds, crdKind) {
				m.Kinds = append(m.Kinds, definitionKinds()...)
			}
			kind.Separately = err != nil
			m.Kinds = append(m.Kinds, kind)
		case !isPerProject && r.Namespaced:
			m.Kinds = append(m.Kinds, kind) // Such as ResourceQuota. If there are any, the import says that it has no such kind.
		}
	}
	for _, r := range shown {
		if r.Group == kinds.AdmissionGroup && !slices.Contains(m.Kinds, kindOf(r)) {
			if holds, _ := c.holdsAny(ctx, kindOf(r), ""); holds {
				m.Notes = append(m.Notes, kindOf(r).Resource+" are left out, because they are the platform's here: install them there")
			}
		}
	}
	return nil
}

// whatStaysInOrganization names the custom kinds in an organization's namespace, such as those of Milo's IAM. They are the platform's data.
func (c Client) whatStaysInOrganization(ctx context.Context) (notes []string) {
	shown, _, _ := c.storedKinds() // It is only for a note.
	namespace := tenants.Namespace(c.Scope.Name)
	for _, r := range shown {
		if r.Namespaced && kinds.IsExtension(r.GroupResource()) && r.Group != identityGroup {
			if holds, _ := c.holdsAny(ctx, kindOf(r), namespace); holds {
				notes = append(notes, fmt.Sprintf("the %s in the namespace %s are left out: copy them with kubectl or, for members, use `kubectl project grant`", r.GroupResource(), namespace))
			}
		}
	}
	return notes
}

func (c Client) holdsAny(ctx context.Context, kind Kind, namespace string) (bool, error) {
	var page metav1.PartialObjectMetadataList
	_, err := read(ctx, c.request(http.MethodGet, kind, namespace, "").Param("limit", "1").MaxRetries(3), asNames, &page)
	return len(page.Items) > 0, err
}

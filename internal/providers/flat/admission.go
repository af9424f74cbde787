package flat

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission"

	"github.com/tenantplane/tenantplane/internal/providers/flatname"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// Plugin keeps a customer from aiming an operator at a neighbour, and validates what a Provider says of its flat cluster.
type Plugin struct{ *Cluster }

// Handles takes the operations that store an object.
func (Plugin) Handles(operation admission.Operation) bool {
	return operation == admission.Create || operation == admission.Update
}

// Validate sees the object as it would be stored.
func (p Plugin) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	if provider, isProvider := a.GetObject().(*tenantplane.Provider); isProvider {
		return p.validateProvider(ctx, provider)
	}
	// A project that has not enrolled is checked too, since it may enroll once the name is stored.
	resource := a.GetResource().GroupResource()
	if len(p.All(ctx)) == 0 || !request.Scope(ctx).IsProject() || kinds.ClassOf(resource) == kinds.Unstored {
		return nil
	}
	if err := checkOwners(ctx, a); err != nil {
		return err
	}
	found, checked := mentionsIn(a.GetObject()), sets.New[string]()
	var before map[mention]int
	if len(found) > 0 && a.GetOldObject() != nil {
		// An operator may have written one itself, as in a message.
		before = mentionsIn(a.GetOldObject())
	}
	for one, count := range found {
		if count <= before[one] || checked.Has(one.suffix) {
			continue
		}
		checked.Insert(one.suffix)
		request.Yield(ctx)
		if problem := p.problemWith(ctx, a, one); problem != "" {
			return apierrors.NewForbidden(resource, a.GetName(), fmt.Errorf("%s holds a name that ends in %s%s, which %s", one.at, flatname.Separator, one.suffix, problem))
		}
	}
	return nil
}

// checkOwners refuses one of the home's objects as the owner of a customer's. The garbage collector would not find it there, and would delete what it owns.
func checkOwners(ctx context.Context, a admission.Attributes) error {
	v := visitOf(ctx)
	object, hasMetadata := a.GetObject().(metav1.Object)
	if v == nil || !hasMetadata || v.project.Name == v.provider.Spec.Home {
		return nil
	}
	had := sets.New[types.UID]()
	if old, hasOld := a.GetOldObject().(metav1.Object); hasOld {
		for _, owner := range old.GetOwnerReferences() {
			had.Insert(owner.UID)
		}
	}
	for _, owner := range object.GetOwnerReferences() {
		of := request.Resources(ctx).OfKind(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind))
		if of.IsListed && !of.Namespaced && !isNamespace(owner) && !had.Has(owner.UID) {
			return apierrors.NewForbidden(a.GetResource().GroupResource(), a.GetName(),
				fmt.Errorf("%s %q is the home project's, and cannot own an object in a customer's", owner.Kind, owner.Name))
		}
	}
	return nil
}

// mention is a flat name in an object.
type mention struct{ at, suffix string }

// maxPlace bounds what each mention keeps, since a customer chooses the keys.
const maxPlace = 200

// mentionsIn counts them, since the items of a list are all in one place.
func mentionsIn(object runtime.Object) map[mention]int {
	found := map[mention]int{}
	eachText(object, func(at []string, text string) {
		for _, suffix := range flatname.SuffixesIn(text) {
			var place []byte
			for _, key := range at {
				place = append(place, key[:min(len(key), maxPlace-len(place))]...)
				if len(place) < maxPlace {
					place = append(place, '.')
				}
			}
			found[mention{at: strings.TrimPrefix(strings.TrimSuffix(string(place), "."), "Object."), suffix: suffix}]++
		}
	})
	return found
}

// problemWith returns nothing for a name that may be stored.
func (p Plugin) problemWith(ctx context.Context, a admission.Attributes, m mention) string {
	for _, provider := range p.All(ctx) {
		switch {
		case !namingOf(provider).isSealed(m.suffix):
		case p.isAnothers(ctx, provider, m.suffix):
			return "is a provider's name for a namespace of another project: remove it"
		case p.compiledOf(provider).translates(a.GetResource().GroupResource(), a.GetObject(), m.suffix):
			return "is a provider's name for a namespace: give the namespace's own"
		}
	}
	return ""
}

// translates reports whether a text is in any of an object's fields that are translated. The object must be the request's own.
func (p *provider) translates(resource schema.GroupResource, object runtime.Object, text string) (found bool) {
	note := func(value string) string {
		found = found || strings.Contains(strings.ToLower(value), text)
		return value
	}
	for _, field := range namespacesIn(object) {
		note(*field)
	}
	if generic, isGeneric := object.(*unstructured.Unstructured); isGeneric {
		for _, field := range p.fields[resource] {
			field.rename(generic.Object, note)
		}
	} else if resource == kinds.Namespaces {
		note(object.(metav1.Object).GetName())
	}
	return found
}

// isAnothers trusts a provider, and its home, with that provider's own names.
func (p Plugin) isAnothers(ctx context.Context, provider *tenantplane.Provider, suffix string) bool {
	project, tag := request.Scope(ctx).Name, suffix[:flatname.TagLength]
	if _, isItsProject := p.ProjectOf(ctx, provider, project); isItsProject && (project == provider.Spec.Home || p.IsSubject(provider, request.Caller(ctx))) {
		return false
	}
	// Two projects' names could be chosen to have one tag.
	sharers := append(p.enrolled.find(provider.Name, tag), provider.Spec.Home)
	return tag != flatname.TagOf(project) || slices.ContainsFunc(sharers, func(other string) bool { return other != project && flatname.TagOf(other) == tag })
}

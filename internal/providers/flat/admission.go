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
	found := mentionsIn(a.GetObject())
	if len(found) > 0 && a.GetOldObject() != nil {
		// An operator may have written one itself, as in a message.
		found = found.Difference(mentionsIn(a.GetOldObject()))
	}
	for one := range found {
		request.Yield(ctx)
		if problem := p.problemWith(ctx, a, one); problem != "" {
			return apierrors.NewForbidden(resource, a.GetName(), fmt.Errorf("%s holds a name that ends in %s%s, which %s", one.at, flatname.Separator, one.suffix, problem))
		}
	}
	return nil
}

// mention is a flat name in an object.
type mention struct{ at, suffix string }

func mentionsIn(object runtime.Object) (found sets.Set[mention]) {
	eachText(object, func(at []string, text string) {
		for _, suffix := range flatname.SuffixesIn(text) {
			if found == nil {
				found = sets.New[mention]()
			}
			found.Insert(mention{at: strings.TrimPrefix(strings.Join(at, "."), "Object."), suffix: suffix})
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
		case compile(provider).translates(a.GetResource().GroupResource(), a.GetObject(), m.suffix):
			return "is a provider's name for a namespace: give the namespace's own"
		}
	}
	return ""
}

// translates reports whether a text is in any of an object's fields that are translated.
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
	if _, isServed := p.ProjectOf(ctx, provider, project); isServed && (project == provider.Spec.Home || p.IsSubject(provider, request.Caller(ctx))) {
		return false
	}
	// Two projects' names could be chosen to have one tag.
	sharers := append(p.enrolled.find(provider.Name, tag), provider.Spec.Home)
	return tag != flatname.TagOf(project) || slices.ContainsFunc(sharers, func(other string) bool { return other != project && flatname.TagOf(other) == tag })
}

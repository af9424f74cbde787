package flat

import (
	"context"
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission"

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
		if p.isAnothers(ctx, one) {
			return apierrors.NewForbidden(resource, a.GetName(), fmt.Errorf(
				"it holds a provider's name for a namespace of another project, which ends in %s%s: remove that", separator, one.suffix))
		}
	}
	return nil
}

// mention is a text that ends as a flat name does.
type mention struct{ at, suffix string }

var suffixPattern = regexp.MustCompile(fmt.Sprintf("%s[a-zA-Z2-7]{%d}", separator, suffixLength))

// mentionsIn also reads base64, in which a custom resource holds bytes.
func mentionsIn(object runtime.Object) (found sets.Set[mention]) {
	search := func(at []string, text string) {
		if !strings.Contains(text, separator) {
			return
		}
		for _, match := range suffixPattern.FindAllString(text, -1) {
			if found == nil {
				found = sets.New[mention]()
			}
			found.Insert(mention{at: strings.Join(at, "."), suffix: strings.ToLower(match[len(separator):])})
		}
	}
	eachText(object, func(at []string, text string) {
		if len(text) <= suffixLength {
			return
		}
		search(at, text)
		if decoded, err := base64.StdEncoding.DecodeString(text); err == nil {
			search(at, string(decoded))
		}
	})
	return found
}

// isAnothers trusts a provider, and its home, with that provider's own names.
func (p Plugin) isAnothers(ctx context.Context, m mention) bool {
	project := request.Scope(ctx).Name
	for _, provider := range p.All(ctx) {
		if !namingOf(provider).isSealed(m.suffix) {
			continue
		}
		if _, isServed := p.ProjectOf(ctx, provider, project); isServed && (project == provider.Spec.Home || p.IsSubject(provider, request.Caller(ctx))) {
			return false
		}
		// Two projects' names could be chosen to have one tag.
		tag := m.suffix[:tagLength]
		sharers := append(p.enrolled.find(provider.Name, tag), provider.Spec.Home)
		return tag != tagOf(project) || slices.ContainsFunc(sharers, func(other string) bool { return other != project && tagOf(other) == tag })
	}
	return false
}

package providers

import (
	"context"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	rbacv1helpers "k8s.io/kubernetes/pkg/apis/rbac/v1"

	"github.com/tenantplane/tenantplane/internal/resources"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// knownVerbs are those that a request or upstream's own checks can ask about.
var knownVerbs = []string{
	rbacv1.VerbAll, "get", "list", "watch", "create", "update", "patch", "delete", "deletecollection", "bind", "escalate", "use", "approve",
}

// warningsOf refuses nothing, since a CRD may come later, and a webhook may have verbs of its own.
func (p *Providers) warningsOf(ctx context.Context, provider *tenantplane.Provider) []string {
	warnings := mistakesIn(provider.Spec, p.Resolver.Catalog.Current().Resources)
	for _, other := range p.All(ctx) {
		isShared := func(subject rbacv1.Subject) bool {
			return slices.Contains(other.Spec.Subjects, subject) && (subject.Kind != rbacv1.ServiceAccountKind || other.Spec.Home == provider.Spec.Home)
		}
		if other.Name != provider.Name && slices.ContainsFunc(provider.Spec.Subjects, isShared) {
			warnings = append(warnings, fmt.Sprintf("spec.subjects: one of them also acts as %s, and so can list across the projects of neither", other.Name))
		}
	}
	return warnings
}

func mistakesIn(spec tenantplane.ProviderSpec, listed []resources.Listing) (warnings []string) {
	for _, group := range spec.Offers {
		if !slices.ContainsFunc(listed, func(r resources.Listing) bool { return r.Group == group }) {
			warnings = append(warnings, fmt.Sprintf("spec.offers: the platform has no CRD in the group %q yet", group))
		}
	}
	for i, rule := range spec.Rules {
		isAboutOffers := slices.ContainsFunc(rule.APIGroups, func(group string) bool { return slices.Contains(spec.Offers, group) })
		for _, named := range rule.Resources {
			resource, _, _ := strings.Cut(named, "/")
			isMeant := func(r resources.Listing) bool {
				return (r.Resource == resource || resource == rbacv1.ResourceAll) && rbacv1helpers.APIGroupMatches(new(rule.PolicyRule()), r.Group)
			}
			if !slices.ContainsFunc(listed, isMeant) && (resource != rbacv1.ResourceAll || !isAboutOffers) {
				warnings = append(warnings, fmt.Sprintf("spec.rules[%d]: the server has no resource %q in the groups %q", i, resource, rule.APIGroups))
			}
		}
		for _, verb := range rule.Verbs {
			if !slices.Contains(knownVerbs, verb) {
				warnings = append(warnings, fmt.Sprintf("spec.rules[%d]: no request has the verb %q", i, verb))
			}
		}
	}
	return warnings
}

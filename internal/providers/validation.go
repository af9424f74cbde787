package providers

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// These keep rules cheap to compare, which is done for every request and every event.
const (
	maxRules       = 100
	maxPermissions = 2000
	maxSelectors   = 8
)

var specPath = field.NewPath("spec")

func validateProvider(provider *tenantplane.Provider) (errs field.ErrorList) {
	for _, problem := range content.IsDNS1123Label(provider.Name) {
		errs = append(errs, field.Invalid(field.NewPath("metadata", "name"), provider.Name, problem))
	}
	for _, limit := range limits.All {
		if text, isSet := provider.Annotations[limit.Annotation()]; isSet {
			if _, err := limit.Parse(text); err != nil {
				errs = append(errs, field.Invalid(field.NewPath("metadata", "annotations").Key(limit.Annotation()), text, err.Error()))
			}
		}
	}
	spec := provider.Spec
	if spec.Home != "" && provider.Status.HomeUID == "" {
		errs = append(errs, field.Invalid(specPath.Child("home"), spec.Home, "there is no such project: create it first"))
	}
	if policies := []tenantplane.EnrollmentPolicy{tenantplane.EnrollByConsent, tenantplane.EnrollAutomatically}; !slices.Contains(policies, spec.Enrollment) {
		errs = append(errs, field.NotSupported(specPath.Child("enrollment"), spec.Enrollment, policies))
	}
	for i, subject := range spec.Subjects {
		if problem := problemWith(subject, spec.Home); problem != "" {
			errs = append(errs, field.Invalid(specPath.Child("subjects").Index(i), subject.Kind+" "+subject.Name, problem))
		}
	}
	return slices.Concat(errs, validateRules(spec.Rules), validateProjectSelector(spec.ProjectSelector))
}

func problemWith(subject rbacv1.Subject, home string) string {
	_, isProjectsAccount := auth.HomeProject(&user.DefaultInfo{Name: subject.Name})
	switch {
	case subject.Name == "":
		return "it needs a name"
	case subject.Kind == rbacv1.ServiceAccountKind && (home == "" || len(content.IsDNS1123Label(subject.Namespace)) > 0):
		return "a ServiceAccount needs spec.home, and its namespace in that project"
	case subject.Kind == rbacv1.ServiceAccountKind:
		return ""
	case subject.Kind != rbacv1.UserKind && subject.Kind != rbacv1.GroupKind:
		return "its kind must be ServiceAccount, User or Group"
	case isProjectsAccount:
		return "name a project's service account with the kind ServiceAccount, and its project as spec.home"
	case subject.Kind == rbacv1.GroupKind && strings.HasPrefix(subject.Name, "system:"):
		return "Kubernetes' own groups hold more than one service's accounts"
	default:
		return ""
	}
}

func validateProjectSelector(selector *metav1.LabelSelector) field.ErrorList {
	if selector == nil {
		return nil
	}
	path, keys := specPath.Child("projectSelector"), slices.Sorted(maps.Keys(selector.MatchLabels))
	errs := metavalidation.ValidateLabelSelector(selector, metavalidation.LabelSelectorValidationOptions{}, path)
	for _, expression := range selector.MatchExpressions {
		keys = append(keys, expression.Key)
	}
	for _, key := range keys {
		if !strings.HasPrefix(key, tenants.ReservedPrefix) && key != resourcemanager.OrganizationLabel {
			errs = append(errs, field.Invalid(path, key, "a customer can set that label themselves: select on one under "+tenants.ReservedPrefix))
		}
	}
	return errs
}

func validateRules(rules []tenantplane.ProviderRule) (errs field.ErrorList) {
	path := specPath.Child("rules")
	if len(rules) > maxRules {
		return field.ErrorList{field.TooMany(path, len(rules), maxRules)}
	}
	permissions, selectors := 0.0, map[string]bool{} // The product can overflow an integer.
	for i, rule := range rules {
		for name, words := range map[string][]string{"apiGroups": rule.APIGroups, "resources": rule.Resources, "verbs": rule.Verbs} {
			if len(words) == 0 {
				errs = append(errs, field.Required(path.Index(i).Child(name), ""))
			}
		}
		permissions += float64(len(rule.APIGroups)) * float64(len(rule.Resources)) * float64(len(rule.Verbs)) * float64(max(1, len(rule.ResourceNames)))
		if rule.Selector != nil {
			errs = append(errs, validateRuleSelector(rule.Selector, path.Index(i).Child("selector"))...)
			selectors[metav1.FormatLabelSelector(rule.Selector)] = true
		}
	}
	if permissions > maxPermissions {
		errs = append(errs, field.Forbidden(path, fmt.Sprintf("they multiply out to %.0f permissions, and the limit is %d: use wildcards", permissions, maxPermissions)))
	}
	if len(selectors) > maxSelectors {
		errs = append(errs, field.Forbidden(path, fmt.Sprintf("they have %d different selectors, and the limit is %d", len(selectors), maxSelectors)))
	}
	return errs
}

// maxSelectorBytes is room for a few labels.
const maxSelectorBytes = 1024

func validateRuleSelector(selector *metav1.LabelSelector, path *field.Path) field.ErrorList {
	switch size := selector.Size(); {
	case size == 0:
		// A misspelt or misindented matchLabels would otherwise open every object.
		return field.ErrorList{field.Required(path, "it needs matchLabels or matchExpressions; for every object, leave it out")}
	case size > maxSelectorBytes:
		return field.ErrorList{field.TooLong(path, "", maxSelectorBytes)}
	default:
		return metavalidation.ValidateLabelSelector(selector, metavalidation.LabelSelectorValidationOptions{}, path)
	}
}

// validateOffers looks only at the groups that are new.
func (p *Providers) validateOffers(ctx context.Context, provider *tenantplane.Provider, before []string) (errs field.ErrorList) {
	for i, group := range provider.Spec.Offers {
		problem := ""
		switch other := p.roster(ctx).byOffer[group]; {
		case slices.Contains(before, group):
		case len(content.IsDNS1123Subdomain(group)) > 0 || !strings.Contains(group, "."):
			problem = "must be an API group, such as cert-manager.io"
		case kinds.IsBuiltInGroup(group), group == tenantplane.GroupName, slices.ContainsFunc(kinds.Shipped, func(r schema.GroupResource) bool { return r.Group == group }):
			problem = "is the server's own"
		case p.Resolver.AtPlatform(schema.GroupVersionResource{Group: group}).Origin == resources.Backend:
			problem = "is a backend's, and only CRDs can be offered"
		case other != nil && other.Name != provider.Name:
			problem = "is offered by " + other.Name
		}
		if problem != "" {
			errs = append(errs, field.Invalid(specPath.Child("offers").Index(i), group, problem))
		}
	}
	return errs
}

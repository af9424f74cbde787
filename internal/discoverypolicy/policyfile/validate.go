package policyfile

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// maxItems caps a policy's rules and a rule's resources, and maxVersions a rule's versions, as the CRD does.
const maxItems, maxVersions = 1000, 100

// Contexts are the values that a rule may list.
var Contexts = []scope.Type{scope.Platform, scope.Organization, scope.Project, scope.User}

// Validate checks the shape of a policy in a file, as the CRD's schema does for an API object.
// The schema's own messages name no line, and give no hints. Whether the names exist is a matter for findings.
func Validate(policy *v1alpha1.DiscoveryContextPolicy) field.ErrorList {
	var errs field.ErrorList
	name, spec := field.NewPath("metadata", "name"), field.NewPath("spec")
	if policy.Name == "" {
		errs = append(errs, field.Required(name, ""))
	} else if problems := content.IsDNS1123Subdomain(policy.Name); len(problems) > 0 {
		errs = append(errs, field.Invalid(name, policy.Name, problems[0]))
	}
	errs = append(errs, ValidateSelector(policy)...)
	switch rules := policy.Spec.Rules; {
	case rules == nil:
		errs = append(errs, field.Required(spec.Child("rules"), "write [] for a policy with no rules"))
	case len(rules) > maxItems:
		errs = append(errs, field.TooMany(spec.Child("rules"), len(rules), maxItems))
	default:
		for i, rule := range rules {
			errs = append(errs, validateRule(rule, spec.Child("rules").Index(i))...)
		}
	}
	return errs
}

// ValidateSelector checks a policy's projectSelector.
func ValidateSelector(policy *v1alpha1.DiscoveryContextPolicy) field.ErrorList {
	return metavalidation.ValidateLabelSelector(policy.Spec.ProjectSelector,
		metavalidation.LabelSelectorValidationOptions{}, field.NewPath("spec", "projectSelector"))
}

func validateRule(rule v1alpha1.Rule, path *field.Path) field.ErrorList {
	errs := validateName(rule.Group, path.Child("group"))
	switch resources := path.Child("resources"); {
	case len(rule.Resources) == 0:
		errs = append(errs, field.Required(resources, `list plural names, or "*"`))
	case len(rule.Resources) > maxItems:
		errs = append(errs, field.TooMany(resources, len(rule.Resources), maxItems))
	case slices.Contains(rule.Resources, ""):
		errs = append(errs, field.Required(resources.Index(slices.Index(rule.Resources, "")), `give a plural name, or "*"`))
	default:
		for i, resource := range rule.Resources {
			errs = append(errs, validateName(resource, resources.Index(i))...)
		}
	}
	errs = append(errs, validateVersions(rule.Versions, path.Child("versions"))...)
	if len(rule.Contexts) == 0 {
		errs = append(errs, field.Required(path.Child("contexts"), "write [Platform] to hide the resources from every tenant"))
	}
	for i, context := range rule.Contexts {
		if !slices.Contains(Contexts, context) {
			errs = append(errs, field.NotSupported(path.Child("contexts").Index(i), string(context), Contexts))
		}
	}
	return errs
}

// validateName refuses what pasting leaves in a name, which would look right and match nothing.
func validateName(name string, path *field.Path) field.ErrorList {
	if strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return field.ErrorList{field.Invalid(path, name, "must be ASCII, with no spaces")}
	}
	return nil
}

func validateVersions(versions []string, path *field.Path) (errs field.ErrorList) {
	switch {
	case versions != nil && len(versions) == 0:
		return field.ErrorList{field.Required(path, "list some, or leave the field out to mean all")}
	case len(versions) > maxVersions:
		return field.ErrorList{field.TooMany(path, len(versions), maxVersions)}
	}
	for i, version := range versions {
		if version != "*" && len(validation.IsDNS1035Label(version)) > 0 {
			errs = append(errs, field.Invalid(path.Index(i), version, `must be one version in lower case, such as v2 or v1beta1, with no group, or "*"`))
		}
	}
	return errs
}

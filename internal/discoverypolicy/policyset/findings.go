package policyset

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/discovery"
)

// AcknowledgeAnnotation lists, separated by commas, the essential resources that a policy hides on purpose.
const AcknowledgeAnnotation = "tenantplane.io/acknowledge-hidden"

const wildcard = "*"

// Severity says whether a finding fails `policy check`.
type Severity string

// The severities.
const (
	Error   Severity = "Error"
	Warning Severity = "Warning"
)

// Finding is one thing that is wrong with a policy.
type Finding struct {
	Severity Severity `json:"severity"`
	File     string   `json:"file,omitempty"`
	Policy   string   `json:"policy,omitempty"`
	Field    string   `json:"field,omitempty"`
	Message  string   `json:"message"`
}

func (f Finding) String() string { return f.Field + ": " + f.Message }

// essentials are what ordinary clients find through discovery, and what breaks without each.
var essentials = []struct {
	resource schema.GroupResource
	breaks   string
}{
	{resource: kinds.Leases, breaks: "leader election and heartbeats stop, so controllers never start"},
	{resource: kinds.SubjectAccessReviews, breaks: "webhooks and controllers cannot ask access reviews, and refuse valid requests"},
	{resource: kinds.LocalSubjectAccessReviews, breaks: "webhooks and controllers cannot ask access reviews, and refuse valid requests"},
	{resource: kinds.SelfSubjectAccessReviews, breaks: "clients cannot ask access reviews about their own rights"},
	{resource: kinds.SelfSubjectRulesReviews, breaks: "clients cannot ask access reviews about their own rights"},
	{resource: kinds.Events, breaks: "controllers cannot record Events, and kubectl cannot list them"},
	{resource: kinds.EventsV1, breaks: "controllers cannot record Events, and kubectl cannot list them"},
	{resource: kinds.Namespaces, breaks: "kubectl, Helm and controllers cannot create or list Namespaces"},
	{resource: kinds.CRDs, breaks: "Terraform and OpenTofu cannot plan a custom resource"},
}

// Check returns what is wrong with one of the set's policies, given the resources that exist.
func (s Set) Check(policy discovery.Policy, known []catalog.Resource) []Finding {
	var findings []Finding
	report := func(severity Severity, rule int, message string) {
		findings = append(findings, Finding{
			Severity: severity,
			File:     policy.File,
			Policy:   policy.Name,
			Field:    fmt.Sprintf("spec.rules[%d]", rule),
			Message:  message,
		})
	}
	for i, rule := range policy.Spec.Rules {
		for _, resource := range rule.Resources {
			named := schema.GroupResource{Group: rule.Group, Resource: resource}
			if slices.ContainsFunc(known, matcher(named)) {
				// That is only a warning, because the rule that hides a version has to come before the version does.
				for _, version := range rule.OnlyVersions() {
					if !slices.ContainsFunc(known, matcher(named, version)) {
						report(Warning, i, fmt.Sprintf("%s has no version %s yet", describe(named), version))
					}
				}
				continue
			}
			if meant, ok := Suggest(named, known); ok {
				report(Error, i, fmt.Sprintf("%s matches nothing; did you mean %s?", describe(named), describe(meant)))
			} else if problem := impossible(named); problem != "" {
				report(Error, i, fmt.Sprintf("%s can never match: %s", describe(named), problem))
			} else {
				report(Warning, i, describe(named)+" matches no known resource")
			}
		}
	}
	view := s.projectView(policy.Spec.ProjectSelector)
	for _, essential := range essentials {
		verdict := view.Explain(essential.resource.WithVersion("v1"))
		if !verdict.Visible && isFrom(policy, verdict.Rules[0]) && !acknowledges(policy, essential.resource) {
			report(Error, verdict.Rules[0].Index, fmt.Sprintf("hides %s from projects: %s. If that is meant, list it in the annotation %s",
				essential.resource, essential.breaks, AcknowledgeAnnotation))
		}
	}
	return findings
}

// SelfServiceRBACLabel, with the value "true", makes a shipped policy show RBAC to a project.
const SelfServiceRBACLabel = "tenantplane.io/self-service-rbac"

// OverrideOfLabel says how a verdict on a project with these labels leaves SelfServiceRBACLabel with no effect. It is empty if it does not.
func OverrideOfLabel(resource schema.GroupVersionResource, projectLabels labels.Set, verdict discovery.Verdict) string {
	if verdict.Visible || !verdict.Served || resource.Group != kinds.RBACGroup || projectLabels[SelfServiceRBACLabel] != "true" {
		return ""
	}
	return fmt.Sprintf("the label %s=true has no effect: %s overrides the shipped policy self-service-rbac", SelfServiceRBACLabel, verdict.Rules[0])
}

// Effect lists a policy's rules that have none, and those that override a label.
type Effect struct{ Unmatched, Overruled, Overrides []string }

// EffectOf finds the names in a policy that match nothing, and those that never decide.
func (s Set) EffectOf(policy discovery.Policy, known []catalog.Resource) Effect {
	var effect Effect
	view := s.projectView(policy.Spec.ProjectSelector)
	for i, rule := range policy.Spec.Rules {
		for _, resource := range rule.Resources {
			named := schema.GroupResource{Group: rule.Group, Resource: resource}
			var winner *discovery.Rule
			decides := slices.ContainsFunc(known, func(r catalog.Resource) bool {
				if !matcher(named, rule.OnlyVersions()...)(r) {
					return false
				}
				rules := view.Explain(r.GroupVersionResource).Rules
				if len(rules) > 0 {
					winner = &rules[0]
				}
				return winner != nil && isFrom(policy, *winner) && winner.Index == i
			})
			switch place := fmt.Sprintf("spec.rules[%d]: %s", i, describe(named)); {
			case winner == nil:
				effect.Unmatched = append(effect.Unmatched, place+" matches nothing")
			case !decides:
				effect.Overruled = append(effect.Overruled, place+" is overruled by "+winner.String())
			}
		}
	}
	resolver, labelled := s.Resolver(), labels.Set{SelfServiceRBACLabel: "true"}
	for _, r := range known {
		verdict := resolver.View(anyProject, labelled).Explain(r.GroupVersionResource)
		if override := OverrideOfLabel(r.GroupVersionResource, labelled, verdict); override != "" && isFrom(policy, verdict.Rules[0]) && !slices.Contains(effect.Overrides, override) {
			effect.Overrides = append(effect.Overrides, override)
		}
	}
	return effect
}

// matcher takes any version if it is given none.
func matcher(named schema.GroupResource, versions ...string) func(catalog.Resource) bool {
	return func(r catalog.Resource) bool {
		return (named.Group == wildcard || named.Group == r.Group) && (named.Resource == wildcard || named.Resource == r.Resource) &&
			(len(versions) == 0 || slices.Contains(versions, r.Version))
	}
}

func isFrom(policy discovery.Policy, rule discovery.Rule) bool {
	return rule.Origin == discovery.FromOperator && rule.Name == policy.Name && rule.File == policy.File
}

func acknowledges(policy discovery.Policy, resource schema.GroupResource) bool {
	return slices.ContainsFunc(strings.Split(policy.Annotations[AcknowledgeAnnotation], ","), func(name string) bool {
		name = strings.TrimSpace(name)
		return name == wildcard || name == resource.String() || name == resource.Resource
	})
}

func describe(named schema.GroupResource) string {
	return fmt.Sprintf("%q in group %q", named.Resource, named.Group)
}

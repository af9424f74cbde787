package catalog

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// builtIn lists what a server with default flags serves, as "PLURAL KIND [SHORT NAMES]".
// An integration test keeps it equal to the real server's discovery.
var builtIn = map[string][]string{
	"v1": {
		"configmaps ConfigMap cm", "events Event ev", "namespaces Namespace ns", "secrets Secret", "serviceaccounts ServiceAccount sa",
	},
	"admissionregistration.k8s.io/v1": {
		"mutatingadmissionpolicies MutatingAdmissionPolicy", "mutatingadmissionpolicybindings MutatingAdmissionPolicyBinding",
		"mutatingwebhookconfigurations MutatingWebhookConfiguration", "validatingadmissionpolicies ValidatingAdmissionPolicy",
		"validatingadmissionpolicybindings ValidatingAdmissionPolicyBinding", "validatingwebhookconfigurations ValidatingWebhookConfiguration",
	},
	"apiextensions.k8s.io/v1":   {"customresourcedefinitions CustomResourceDefinition crd crds"},
	"apiregistration.k8s.io/v1": {"apiservices APIService"},
	"authentication.k8s.io/v1":  {"selfsubjectreviews SelfSubjectReview", "tokenreviews TokenReview"},
	"authorization.k8s.io/v1": {
		"localsubjectaccessreviews LocalSubjectAccessReview", "selfsubjectaccessreviews SelfSubjectAccessReview",
		"selfsubjectrulesreviews SelfSubjectRulesReview", "subjectaccessreviews SubjectAccessReview",
	},
	"coordination.k8s.io/v1":          {"leases Lease"},
	"discovery.miloapis.com/v1alpha1": {"discoverycontextpolicies DiscoveryContextPolicy dcp"},
	"events.k8s.io/v1":                {"events Event ev"},
	"flowcontrol.apiserver.k8s.io/v1": {"flowschemas FlowSchema", "prioritylevelconfigurations PriorityLevelConfiguration"},
	"rbac.authorization.k8s.io/v1": {
		"clusterrolebindings ClusterRoleBinding", "clusterroles ClusterRole", "rolebindings RoleBinding", "roles Role",
	},
	"resourcemanager.miloapis.com/v1alpha1": {"organizations Organization", "projects Project", "projectsuspensions ProjectSuspension"},
	"storagemigration.k8s.io/v1":            {"storageversionmigrations StorageVersionMigration"},
	"tenantplane.io/v1alpha1": {
		"enrollments Enrollment", "members Member", "memberships Membership", "offers Offer", "plans Plan", "providers Provider", "usages Usage",
		"activities Activity", "deletedorganizations DeletedOrganization", "deletedprojects DeletedProject", "erasures Erasure", "moments Moment", "restores Restore",
		"usagereports UsageReport",
	},
}

// BuiltIn returns the names of the resources that every server has, for commands that run without one.
func BuiltIn() []Resource {
	var resources []Resource
	for apiVersion, rows := range builtIn {
		for _, row := range rows {
			words := strings.Fields(row)
			resources = append(resources, Resource{
				GroupVersionResource: schema.FromAPIVersionAndKind(apiVersion, "").GroupVersion().WithResource(words[0]),
				Kind:                 words[1], Singular: strings.ToLower(words[1]), ShortNames: words[2:],
			})
		}
	}
	return resources
}

// CommonSubresources are those of built-in kinds and custom resources. The first is none.
var CommonSubresources = []string{"", "status", "scale", "finalize", "token"}

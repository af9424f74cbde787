// Package kinds is the one table of where each resource lives and where it is served.
// Storage, the scope guard, authorization and discovery all read it.
//
// Moving a resource between PerProject and PlatformWide changes its keys, and so is a
// data migration.
package kinds

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	discoveryv1alpha1 "github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Class says where a resource's objects live.
type Class int

const (
	// PlatformWide objects exist once, for the whole server.
	PlatformWide Class = iota
	// PerProject objects exist apart in each project and at the platform.
	PerProject
	// Unstored resources have no keys in etcd. Most are questions, which the server answers afresh each time.
	Unstored
)

// The groups that have rules of their own.
const (
	RBACGroup          = "rbac.authorization.k8s.io"
	AdmissionGroup     = "admissionregistration.k8s.io"
	authorizationGroup = "authorization.k8s.io"
	flowControlGroup   = "flowcontrol.apiserver.k8s.io"
)

// The resources that have rules of their own.
var (
	Namespaces      = schema.GroupResource{Resource: "namespaces"}
	ConfigMaps      = schema.GroupResource{Resource: "configmaps"}
	Secrets         = schema.GroupResource{Resource: "secrets"}
	ServiceAccounts = schema.GroupResource{Resource: "serviceaccounts"}
	Events          = schema.GroupResource{Resource: "events"}
	EventsV1        = schema.GroupResource{Group: "events.k8s.io", Resource: "events"}
	Leases          = schema.GroupResource{Group: "coordination.k8s.io", Resource: "leases"}

	Roles               = schema.GroupResource{Group: RBACGroup, Resource: "roles"}
	RoleBindings        = schema.GroupResource{Group: RBACGroup, Resource: "rolebindings"}
	ClusterRoles        = schema.GroupResource{Group: RBACGroup, Resource: "clusterroles"}
	ClusterRoleBindings = schema.GroupResource{Group: RBACGroup, Resource: "clusterrolebindings"}

	SubjectAccessReviews      = schema.GroupResource{Group: authorizationGroup, Resource: "subjectaccessreviews"}
	LocalSubjectAccessReviews = schema.GroupResource{Group: authorizationGroup, Resource: "localsubjectaccessreviews"}
	SelfSubjectAccessReviews  = schema.GroupResource{Group: authorizationGroup, Resource: "selfsubjectaccessreviews"}
	SelfSubjectRulesReviews   = schema.GroupResource{Group: authorizationGroup, Resource: "selfsubjectrulesreviews"}
	SelfSubjectReviews        = schema.GroupResource{Group: "authentication.k8s.io", Resource: "selfsubjectreviews"}
	TokenReviews              = schema.GroupResource{Group: SelfSubjectReviews.Group, Resource: "tokenreviews"}

	CRDs        = schema.GroupResource{Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"}
	APIServices = schema.GroupResource{Group: "apiregistration.k8s.io", Resource: "apiservices"}

	ValidatingWebhooks = schema.GroupResource{Group: AdmissionGroup, Resource: "validatingwebhookconfigurations"}

	Migrations = schema.GroupResource{Group: "storagemigration.k8s.io", Resource: "storageversionmigrations"}

	Organizations = schema.GroupResource{Group: resourcemanager.GroupName, Resource: "organizations"}
	Projects      = schema.GroupResource{Group: resourcemanager.GroupName, Resource: "projects"}
	Policies      = schema.GroupResource{Group: discoveryv1alpha1.GroupName, Resource: "discoverycontextpolicies"}
	// Suspensions are per-project, as release 1 stored them when an operator had installed Milo's CRD. Only the platform's have any effect.
	Suspensions = schema.GroupResource{Group: resourcemanager.GroupName, Resource: "projectsuspensions"}

	Plans       = schema.GroupResource{Group: tenantplane.GroupName, Resource: "plans"}
	Memberships = schema.GroupResource{Group: tenantplane.GroupName, Resource: "memberships"}
	Members     = schema.GroupResource{Group: tenantplane.GroupName, Resource: "members"}
	Usages      = schema.GroupResource{Group: tenantplane.GroupName, Resource: "usages"}
	Providers   = schema.GroupResource{Group: tenantplane.GroupName, Resource: "providers"}
	Enrollments = schema.GroupResource{Group: tenantplane.GroupName, Resource: "enrollments"}
	Offers      = schema.GroupResource{Group: tenantplane.GroupName, Resource: "offers"}

	Activities           = schema.GroupResource{Group: tenantplane.GroupName, Resource: "activities"}
	Moments              = schema.GroupResource{Group: tenantplane.GroupName, Resource: "moments"}
	Restores             = schema.GroupResource{Group: tenantplane.GroupName, Resource: "restores"}
	Erasures             = schema.GroupResource{Group: tenantplane.GroupName, Resource: "erasures"}
	UsageReports         = schema.GroupResource{Group: tenantplane.GroupName, Resource: "usagereports"}
	DeletedProjects      = schema.GroupResource{Group: tenantplane.GroupName, Resource: "deletedprojects"}
	DeletedOrganizations = schema.GroupResource{Group: tenantplane.GroupName, Resource: "deletedorganizations"}
)

var classes = map[schema.GroupResource]Class{
	Namespaces:          PerProject,
	ConfigMaps:          PerProject,
	Secrets:             PerProject,
	ServiceAccounts:     PerProject,
	Events:              PerProject,
	EventsV1:            PerProject,
	Leases:              PerProject,
	Roles:               PerProject,
	RoleBindings:        PerProject,
	ClusterRoles:        PerProject,
	ClusterRoleBindings: PerProject,
	Enrollments:         PerProject,

	SubjectAccessReviews:      Unstored,
	LocalSubjectAccessReviews: Unstored,
	SelfSubjectAccessReviews:  Unstored,
	SelfSubjectRulesReviews:   Unstored,
	SelfSubjectReviews:        Unstored,
	TokenReviews:              Unstored,
	Memberships:               Unstored,
	Members:                   Unstored,
	Usages:                    Unstored,
	Offers:                    Unstored,
	Activities:                Unstored,
	Moments:                   Unstored,
	Restores:                  Unstored,
	Erasures:                  Unstored,
	UsageReports:              Unstored,
	DeletedProjects:           Unstored,
	DeletedOrganizations:      Unstored,

	Organizations: PlatformWide,
	Projects:      PlatformWide,
	Policies:      PlatformWide,
	Migrations:    PlatformWide,
	Plans:         PlatformWide,
	Providers:     PlatformWide,

	ValidatingPolicies: PlatformWide,
	ValidatingBindings: PlatformWide,
	MutatingPolicies:   PlatformWide,
	MutatingBindings:   PlatformWide,
	ValidatingWebhooks: PlatformWide,

	{Group: AdmissionGroup, Resource: "mutatingwebhookconfigurations"}: PlatformWide,
	{Group: flowControlGroup, Resource: "flowschemas"}:                 PlatformWide,
	{Group: flowControlGroup, Resource: "prioritylevelconfigurations"}: PlatformWide,
}

// builtInGroups are all the groups that the binary can serve itself, enabled or not.
var builtInGroups = sets.New(
	"", RBACGroup, authorizationGroup, EventsV1.Group, Leases.Group, SelfSubjectReviews.Group, CRDs.Group, APIServices.Group,
	AdmissionGroup, flowControlGroup, "certificates.k8s.io", "internal.apiserver.k8s.io", Migrations.Group,
)

// IsBuiltInGroup reports whether the binary serves group itself.
func IsBuiltInGroup(group string) bool { return builtInGroups.Has(group) }

// Shipped are the kinds whose definitions the server installs.
var Shipped = []schema.GroupResource{Organizations, Projects, Policies, Suspensions}

// IsShipped reports whether resource is one of Shipped.
func IsShipped(resource schema.GroupResource) bool { return slices.Contains(Shipped, resource) }

// IsExtension reports whether resource comes from an operator's CRD or backend, or is served as if it did.
func IsExtension(resource schema.GroupResource) bool {
	_, isInTable := classes[resource]
	return !IsBuiltInGroup(resource.Group) && !isInTable
}

// onlyIn names the tenants' contexts of the unstored resources that not every context serves.
var onlyIn = map[schema.GroupResource][]scope.Type{
	TokenReviews: {scope.Project},
	Offers:       {scope.Project},
	Memberships:  {scope.User},
	Members:      {scope.Organization, scope.Project},
	Usages:       {scope.Organization, scope.Project},

	Activities:           {scope.Organization, scope.Project},
	Moments:              {scope.Project},
	Restores:             {scope.Project},
	Erasures:             {scope.Organization, scope.Project},
	UsageReports:         {scope.Organization, scope.Project},
	DeletedProjects:      {scope.Organization},
	DeletedOrganizations: {},
}

// IsSelfReview reports whether resource only tells callers about themselves.
func IsSelfReview(resource schema.GroupResource) bool {
	return resource == SelfSubjectAccessReviews || resource == SelfSubjectRulesReviews || resource == SelfSubjectReviews || IsOwnAffair(resource)
}

// IsOwnAffair reports whether everyone who has signed in may use resource, which gives each only what is theirs.
func IsOwnAffair(resource schema.GroupResource) bool {
	return resource == Memberships || resource == DeletedOrganizations
}

// ClassOf returns a resource's class. A built-in that the table leaves out is
// platform-wide, so that a new upstream kind is closed to tenants until it is reviewed.
func ClassOf(resource schema.GroupResource) Class {
	if class, ok := classes[resource]; ok {
		return class
	}
	if IsBuiltInGroup(resource.Group) {
		return PlatformWide
	}
	return PerProject
}

// Served reports whether any request for resource can be served in s, leaving aside a project's own definitions.
func Served(s scope.Scope, resource schema.GroupResource) bool {
	class := ClassOf(resource)
	switch {
	case s.Type == scope.Platform:
		return true
	case s.IsAllProjects():
		return class == PerProject || resource == Usages
	case onlyIn[resource] != nil:
		return slices.Contains(onlyIn[resource], s.Type)
	case class == Unstored, IsExtension(resource):
		return true
	case s.Type == scope.Project:
		return class == PerProject || resource == CRDs
	case s.Type == scope.Organization:
		return resource == Projects || resource == Roles || resource == RoleBindings
	default:
		return false
	}
}

// BuiltInNamed returns the built-in resource that is stored under a plural name.
func BuiltInNamed(plural string) (schema.GroupResource, bool) {
	resource, ok := builtInByPlural[plural]
	return resource, ok
}

var builtInByPlural = func() map[string]schema.GroupResource {
	named := map[string]schema.GroupResource{}
	for resource := range classes {
		// Both Event APIs store the core group's objects.
		if IsBuiltInGroup(resource.Group) && resource != EventsV1 {
			named[resource.Resource] = resource
		}
	}
	return named
}()

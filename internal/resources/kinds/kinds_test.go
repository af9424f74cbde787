package kinds

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

var (
	widgets  = schema.GroupResource{Group: "example.com", Resource: "widgets"}
	webhooks = schema.GroupResource{Group: "admissionregistration.k8s.io", Resource: "mutatingwebhookconfigurations"}

	contexts = map[string]scope.Scope{
		"platform": scope.ForPlatform(), "organization": scope.ForOrganization("acme"), "project": scope.ForProject("a"),
		"user": scope.ForUser("alice"), "all-projects": scope.ForAllProjects(),
	}
)

// where returns the names of the contexts in which holds is true.
func where(holds func(scope.Scope) bool) (names []string) {
	for name, s := range contexts {
		if holds(s) {
			names = append(names, name)
		}
	}
	return names
}

func TestWhereEachKindLivesAndIsServed(t *testing.T) {
	for name, test := range map[string]struct {
		resources []schema.GroupResource
		class     Class
		servedIn  string
	}{
		"a project's contents": {
			resources: []schema.GroupResource{Namespaces, ConfigMaps, Secrets, ServiceAccounts, Events, EventsV1, Leases, ClusterRoles, ClusterRoleBindings},
			class:     PerProject, servedIn: "platform project all-projects",
		},
		"the grants that an organization has too": {
			resources: []schema.GroupResource{Roles, RoleBindings}, class: PerProject, servedIn: "platform organization project all-projects",
		},
		"custom resources, even those with a familiar name": {
			resources: []schema.GroupResource{widgets, Suspensions, {Group: "example.com", Resource: "projects"}, {Group: Projects.Group, Resource: "quotas"}},
			class:     PerProject, servedIn: "platform organization project user all-projects",
		},
		"reviews": {
			resources: []schema.GroupResource{SubjectAccessReviews, LocalSubjectAccessReviews, SelfSubjectAccessReviews, SelfSubjectRulesReviews, SelfSubjectReviews},
			class:     Unstored, servedIn: "platform organization project user",
		},
		"token reviews": {resources: []schema.GroupResource{TokenReviews}, class: Unstored, servedIn: "platform project"},
		"memberships":   {resources: []schema.GroupResource{Memberships}, class: Unstored, servedIn: "platform user"},
		"members":       {resources: []schema.GroupResource{Members}, class: Unstored, servedIn: "platform organization project"},
		"usages":        {resources: []schema.GroupResource{Usages}, class: Unstored, servedIn: "platform organization project all-projects"},
		"projects":      {resources: []schema.GroupResource{Projects}, class: PlatformWide, servedIn: "platform organization"},
		"definitions":   {resources: []schema.GroupResource{CRDs}, class: PlatformWide, servedIn: "platform project"},
		"what runs the platform": {
			resources: []schema.GroupResource{Organizations, Policies, APIServices, webhooks, Plans, {Group: "flowcontrol.apiserver.k8s.io", Resource: "flowschemas"}},
			class:     PlatformWide, servedIn: "platform",
		},
		"built-in kinds that the table leaves out": {
			resources: []schema.GroupResource{{Resource: "pods"}, {Group: Leases.Group, Resource: "leasecandidates"}},
			class:     PlatformWide, servedIn: "platform",
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, resource := range test.resources {
				assert.Equal(t, test.class, ClassOf(resource), resource)
				assert.ElementsMatch(t, strings.Fields(test.servedIn), where(func(s scope.Scope) bool { return Served(s, resource) }), resource)
			}
		})
	}
}

func TestWhichVerbsAContextServes(t *testing.T) {
	const every = "get list watch create update patch delete deletecollection"
	for name, test := range map[string]struct {
		in       string
		resource schema.GroupResource
		want     string
	}{
		"a project changes its own objects":     {in: "project", resource: Secrets, want: every},
		"a project only reads definitions":      {in: "project", resource: CRDs, want: "get list watch"},
		"the platform changes definitions":      {in: "platform", resource: CRDs, want: every},
		"all projects are listed and watched":   {in: "all-projects", resource: Secrets, want: "list watch"},
		"a kind that is not served has no verb": {in: "organization", resource: Secrets},
	} {
		t.Run(name, func(t *testing.T) {
			served := slices.DeleteFunc(strings.Fields(every), func(verb string) bool { return !Context{Scope: contexts[test.in]}.ServesVerb(test.resource, verb) })
			assert.Equal(t, test.want, strings.Join(served, " "))
		})
	}
}

func TestWhereEachGroupIsServed(t *testing.T) {
	for group, servedIn := range map[string]string{
		"":             "platform project all-projects",
		RBACGroup:      "platform organization project all-projects",
		CRDs.Group:     "platform project",
		webhooks.Group: "platform",
		widgets.Group:  "platform organization project user all-projects",
	} {
		assert.ElementsMatch(t, strings.Fields(servedIn), where(func(s scope.Scope) bool { return Context{Scope: s}.ServesGroup(group) }), "group %q", group)
	}
}

func TestOnlyQuestionsAboutTheCallerAreSelfReviews(t *testing.T) {
	for resource, want := range map[schema.GroupResource]bool{
		SelfSubjectAccessReviews: true, SelfSubjectRulesReviews: true, SelfSubjectReviews: true,
		SubjectAccessReviews: false, LocalSubjectAccessReviews: false, TokenReviews: false,
	} {
		assert.Equal(t, want, IsSelfReview(resource), resource)
	}
}

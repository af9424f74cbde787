package admission

import (
	"cmp"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func namespace(name string) *corev1.Namespace { return &corev1.Namespace{ObjectMeta: named(name)} }

func terminating(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, DeletionTimestamp: new(metav1.Now())}}
}

func TestAnObjectNeedsALiveNamespaceInItsOwnTenant(t *testing.T) {
	leaving := scope.ForProject("leaving")
	f := newFixture(t,
		tenantstest.In("a", namespace("team")), tenantstest.In("a", terminating("closing")), tenantstest.OnlyStored(tenantstest.In("a", namespace("new"))),
		tenantstest.In("b", namespace("of-b")), tenantstest.In("b", terminating("team")),
		namespace("of-platform"), namespace("closing"), tenantstest.OnlyStored(namespace("organization-acme")),
		tenantstest.Project("leaving", "acme", tenants.Terminating), tenantstest.In("leaving", namespace("team")))
	for name, test := range map[string]struct {
		in          scope.Scope
		namespace   string
		resource    schema.GroupResource
		subresource string
		updating    bool
		refusal     string
	}{
		"the project's own":                      {in: projectA, namespace: "team"},
		"one that the informer has not seen":     {in: projectA, namespace: "new"},
		"not another project's":                  {in: projectA, namespace: "of-b", refusal: "not found"},
		"not the platform's":                     {in: projectA, namespace: "of-platform", refusal: "not found"},
		"the platform has none of a project's":   {in: platform, namespace: "team", refusal: "not found"},
		"an organization uses the platform's":    {in: acme, namespace: "organization-acme", resource: kinds.Roles},
		"an unknown organization has none":       {in: platform, namespace: "organization-missing", refusal: "not found"},
		"not one that is being deleted":          {in: projectA, namespace: "closing", refusal: "namespace closing because it is being terminated"},
		"where finalizers can still be removed":  {in: projectA, namespace: "closing", updating: true},
		"the platform's of that name lives on":   {in: platform, namespace: "closing"},
		"not in a project that is being deleted": {in: leaving, namespace: "team", refusal: "takes no new objects"},
		"which still takes updates":              {in: leaving, namespace: "team", updating: true},
		"and answers reviews":                    {in: leaving, namespace: "team", resource: kinds.LocalSubjectAccessReviews},
		"and issues tokens":                      {in: leaving, namespace: "team", resource: kinds.ServiceAccounts, subresource: "token"},
	} {
		t.Run(name, func(t *testing.T) {
			w := write{
				in: test.in, by: alice, resource: cmp.Or(test.resource, kinds.Secrets), subresource: test.subresource,
				object: &metav1.PartialObjectMetadata{ObjectMeta: namedIn(test.namespace)},
			}
			if test.updating {
				w.old = w.object
			}
			f.admit(t, w).requireRefusal(t, test.refusal)
		})
	}
}

func TestWhichNamespacesMayComeAndGo(t *testing.T) {
	const reserved, immortal = "comes and goes with the Organization", "may not be deleted"
	ofAcme, generated := namespace("organization-acme"), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "organization-"}}
	for name, test := range map[string]struct {
		write   write
		refusal string
	}{
		"an ordinary one goes":                 {write: write{in: projectA, old: namespace("team")}},
		"a project's default stays":            {write: write{in: projectA, old: namespace("default")}, refusal: immortal},
		"until the server empties the project": {write: write{in: projectA, by: server, old: namespace("default")}},
		"the platform's kube-system stays":     {write: write{in: platform, old: namespace("kube-system")}, refusal: immortal},
		"a project's kube-system is its own":   {write: write{in: projectA, old: namespace("kube-system")}},
		"an organization's cannot be made":     {write: write{in: platform, object: ofAcme}, refusal: reserved},
		"not even with a generated name":       {write: write{in: platform, object: generated}, refusal: reserved},
		"nor can it be deleted":                {write: write{in: platform, old: ofAcme}, refusal: reserved},
		"but it can be labelled":               {write: write{in: platform, old: ofAcme, object: ofAcme}},
		"and the server makes it":              {write: write{in: platform, by: server, object: ofAcme}},
		"a project has no such reserved names": {write: write{in: projectA, object: ofAcme}},
	} {
		t.Run(name, func(t *testing.T) {
			test.write.resource, test.write.by = kinds.Namespaces, cmp.Or(test.write.by, operator)
			newFixture(t).admit(t, test.write).requireRefusal(t, test.refusal)
		})
	}
}

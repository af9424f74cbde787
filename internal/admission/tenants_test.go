package admission

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// edit changes a Project before a caller sends it.
type edit func(*resourcemanager.Project)

func label(key, value string) edit {
	return func(p *resourcemanager.Project) { p.Labels = with(p.Labels, key, value) }
}

func annotate(key, value string) edit {
	return func(p *resourcemanager.Project) { p.Annotations = with(p.Annotations, key, value) }
}

func ownedBy(organization string) edit {
	return func(p *resourcemanager.Project) {
		p.Spec.OwnerRef.Name = organization
		p.Labels = with(p.Labels, resourcemanager.OrganizationLabel, organization)
	}
}

func edited(project *resourcemanager.Project, edits ...edit) *resourcemanager.Project {
	project = project.DeepCopy()
	for _, change := range edits {
		if change != nil {
			change(project)
		}
	}
	return project
}

// manifest is a Project as a caller first writes it.
func manifest(name string, edits ...edit) *resourcemanager.Project {
	return edited(&resourcemanager.Project{ObjectMeta: named(name)}, edits...)
}

func labelling(key, value string) func(metav1.Object) {
	return func(object metav1.Object) { object.SetLabels(with(object.GetLabels(), key, value)) }
}

func TestTheServerFillsInANewProject(t *testing.T) {
	claims := []edit{ownedBy("other"), annotate(tenants.CreatorAnnotation, "bob")}
	for name, test := range map[string]struct {
		in             scope.Scope
		by             user.Info
		owner, creator string
	}{
		"the URL and the caller overrule the manifest": {in: acme, by: alice, owner: "acme", creator: "alice"},
		"at the platform the manifest names the owner": {in: platform, by: operator, owner: "other"},
		"the server creates for nobody":                {in: platform, by: server, owner: "other"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, tenantstest.Organization("other", tenants.Active))
			result := f.admit(t, write{in: test.in, by: test.by, resource: kinds.Projects, object: manifest("new", claims...)})
			require.NoError(t, result.err)
			assert.Equal(t, test.owner, ownerOf(result.object.(*unstructured.Unstructured)))
			assert.Equal(t, test.owner, result.object.GetLabels()[resourcemanager.OrganizationLabel])
			assert.Equal(t, test.creator, result.object.GetAnnotations()[tenants.CreatorAnnotation])
			assert.Equal(t, []string{tenants.ProjectFinalizer}, result.object.GetFinalizers())
		})
	}
}

func TestTheCreatorNeverChanges(t *testing.T) {
	old := edited(tenantstest.Project("a", "acme", tenants.Active), annotate(tenants.CreatorAnnotation, "bob"))
	result := newFixture(t).admit(t, write{
		in: acme, by: alice, resource: kinds.Projects, old: old, object: edited(old, annotate(tenants.CreatorAnnotation, "alice")),
	})
	require.NoError(t, result.err)
	assert.Equal(t, "bob", result.object.GetAnnotations()[tenants.CreatorAnnotation])
}

func TestWhichTenantsMayBeCreated(t *testing.T) {
	organization := func(name string) runtime.Object { return &resourcemanager.Organization{ObjectMeta: named(name)} }
	moveToOther := func(object metav1.Object) {
		labelling(resourcemanager.OrganizationLabel, "other")(object)
		object.(*unstructured.Unstructured).Object["spec"] = map[string]any{"ownerRef": map[string]any{"name": "other"}}
	}
	for name, test := range map[string]struct {
		in      scope.Scope
		object  runtime.Object
		webhook func(metav1.Object)
		refusal string
	}{
		"the longest project name":          {in: acme, object: manifest(strings.Repeat("x", 55))},
		"a longer one":                      {in: acme, object: manifest(strings.Repeat("x", 56)), refusal: "metadata.name: Too long"},
		"the longest organization name":     {in: platform, object: organization(strings.Repeat("x", 50))},
		"a longer one of those":             {in: platform, object: organization(strings.Repeat("x", 51)), refusal: "metadata.name: Too long"},
		"the name of all projects":          {in: acme, object: manifest("-"), refusal: "metadata.name: Invalid"},
		"the platform's name in keys":       {in: acme, object: manifest("_platform"), refusal: "metadata.name: Invalid"},
		"a name with a dot":                 {in: acme, object: manifest("a.b"), refusal: "metadata.name: Invalid"},
		"a huge project":                    {in: acme, object: manifest("p", annotate("note", strings.Repeat("x", maxTenantBytes))), refusal: "metadata: Too long"},
		"no organization":                   {in: platform, object: manifest("p"), refusal: "spec.ownerRef.name: Required"},
		"an unknown organization":           {in: platform, object: manifest("p", ownedBy("missing")), refusal: "spec.ownerRef.name: Not found"},
		"one that is being deleted":         {in: platform, object: manifest("p", ownedBy("leaving")), refusal: "takes no new projects"},
		"a label that policy reads":         {in: acme, object: manifest("p", label("tier", "gold")), refusal: "only the platform's operators"},
		"a webhook may set that label":      {in: acme, object: manifest("p"), webhook: labelling("tier", "gold")},
		"a webhook cannot change the owner": {in: acme, object: manifest("p"), webhook: moveToOther, refusal: "spec.ownerRef.name: Invalid"},
		"nor the owner's label": {
			in: acme, object: manifest("p"), webhook: labelling(resourcemanager.OrganizationLabel, "other"), refusal: "field is immutable",
		},
		"nor drop the finalizer": {
			in: acme, object: manifest("p"), webhook: func(object metav1.Object) { object.SetFinalizers(nil) }, refusal: "only the server removes",
		},
	} {
		t.Run(name, func(t *testing.T) {
			resource := kinds.Organizations
			if _, ok := test.object.(*resourcemanager.Project); ok {
				resource = kinds.Projects
			}
			f := newFixture(t, tenantstest.Organization("other", tenants.Active), tenantstest.Organization("leaving", tenants.Terminating))
			f.admit(t, write{in: test.in, by: alice, resource: resource, object: test.object, webhook: test.webhook}).requireRefusal(t, test.refusal)
		})
	}
}

func TestWhoMayChangeWhatInAProject(t *testing.T) {
	const operatorsOnly, maxBytes = "only the platform's operators", "tenantplane.io/max-bytes"
	old := edited(tenantstest.Project("a", "acme", tenants.Active), annotate(maxBytes, "1Mi"), label("tier", "silver"))
	release := func(p *resourcemanager.Project) { p.Finalizers = nil }
	adopt := func(p *resourcemanager.Project) {
		p.OwnerReferences = []metav1.OwnerReference{{Kind: "Secret", Name: "x"}}
	}
	for name, test := range map[string]struct {
		in          scope.Scope
		by          user.Info
		edit        edit
		subresource string
		refusal     string
	}{
		"an owner sets an ordinary label":     {in: acme, by: alice, edit: label("team", "web")},
		"an owner cannot set a reserved one":  {in: acme, by: alice, edit: label("tenantplane.io/plan", "free"), refusal: operatorsOnly},
		"nor change one that policy reads":    {in: acme, by: alice, edit: label("tier", "gold"), refusal: operatorsOnly},
		"nor remove it":                       {in: acme, by: alice, edit: label("tier", ""), refusal: operatorsOnly},
		"nor raise a limit":                   {in: acme, by: alice, edit: annotate(maxBytes, "1Ti"), refusal: operatorsOnly},
		"nor remove a limit":                  {in: acme, by: alice, edit: annotate(maxBytes, ""), refusal: operatorsOnly},
		"nor add an owner reference":          {in: acme, by: alice, edit: adopt, refusal: operatorsOnly},
		"an operator raises a limit":          {in: acme, by: operator, edit: annotate(maxBytes, "1Ti")},
		"and adds an owner reference":         {in: acme, by: operator, edit: adopt},
		"a limit must be a quantity":          {in: platform, by: operator, edit: annotate(maxBytes, "lots"), refusal: "must be a quantity"},
		"an operator cannot move a project":   {in: platform, by: operator, edit: ownedBy("other"), refusal: "spec.ownerRef.name: Invalid"},
		"nor show it to another organization": {in: platform, by: operator, edit: label(resourcemanager.OrganizationLabel, "other"), refusal: "field is immutable"},
		"nor remove the finalizer":            {in: platform, by: operator, edit: release, refusal: "only the server removes"},
		"nor write the status":                {in: platform, by: operator, subresource: "status", refusal: "only the server writes"},
		"the server removes the finalizer":    {in: platform, by: server, edit: release},
		"the server writes the status":        {in: platform, by: server, subresource: "status"},
	} {
		t.Run(name, func(t *testing.T) {
			newFixture(t).admit(t, write{
				in: test.in, by: test.by, resource: kinds.Projects, subresource: test.subresource, old: old, object: edited(old, test.edit),
			}).requireRefusal(t, test.refusal)
		})
	}
}

func TestTheRequestAfterADeletionSeesIt(t *testing.T) {
	cached := tenantstest.Project("p", "acme", tenants.Active)
	f := newFixture(t, tenantstest.OnlyCached(cached), tenantstest.OnlyStored(tenantstest.Project("p", "acme", tenants.Terminating)))
	f.admit(t, write{in: acme, by: alice, resource: kinds.Projects, old: cached}).requireRefusal(t, "")

	tenant, err := f.Directory.Lookup(t.Context(), scope.ForProject("p"))
	require.NoError(t, err)
	assert.Equal(t, tenants.Terminating, tenant.Phase)
}

func TestALabelCannotSplitTheProjectsIntoTooManyViews(t *testing.T) {
	// Every combination of ten labels makes 1024 views, which is the limit.
	var keys []string
	for i := range 10 {
		keys = append(keys, fmt.Sprint(tenants.ReservedPrefix, "k", i))
	}
	const extra = tenants.ReservedPrefix + "extra"
	var projects []runtime.Object
	for combination := range 1 << len(keys) {
		project := tenantstest.Project(fmt.Sprint("p", combination), "crowd", tenants.Active)
		for bit, key := range keys {
			if combination&(1<<bit) != 0 {
				project.Labels[key] = "gold"
			}
		}
		projects = append(projects, project)
	}
	f, old := newFixture(t, projects...), tenantstest.Project("a", "acme", tenants.Active)
	f.Policy = policySelectingOn(t, f.Dependencies, append(keys, extra)...)
	for key, refusal := range map[string]string{keys[0]: "", extra: "more than 1024 distinct views"} {
		f.admit(t, write{in: platform, by: operator, resource: kinds.Projects, old: old, object: edited(old, label(key, "gold"))}).requireRefusal(t, refusal)
	}
	// Its projects inherit the label.
	organization := tenantstest.Organization("acme", tenants.Active)
	for key, refusal := range map[string]string{keys[0]: "", extra: "more than 1024 distinct views"} {
		labelled := organization.DeepCopy()
		labelled.Labels = map[string]string{key: "gold"}
		f.admit(t, write{in: platform, by: operator, resource: kinds.Organizations, old: organization, object: labelled}).requireRefusal(t, refusal)
	}
}

func TestReplacingAProjectKeepsWhatTheCallerCouldNotRemove(t *testing.T) {
	const maxBytes = "tenantplane.io/max-bytes"
	old := edited(tenantstest.Project("a", "acme", tenants.Active), annotate(maxBytes, "1Mi"), label("tier", "silver"), label("team", "web"))
	bare := &resourcemanager.Project{ObjectMeta: metav1.ObjectMeta{Name: "a", UID: old.UID}, Status: old.Status}
	for name, test := range map[string]struct {
		by       user.Info
		labels   map[string]string
		maxBytes string
	}{
		"an owner":    {by: alice, labels: map[string]string{resourcemanager.OrganizationLabel: "acme", "tier": "silver"}, maxBytes: "1Mi"},
		"an operator": {by: operator, labels: map[string]string{resourcemanager.OrganizationLabel: "acme"}},
	} {
		result := newFixture(t).admit(t, write{in: acme, by: test.by, resource: kinds.Projects, old: old, object: bare, replaces: true})
		require.NoError(t, result.err, name)
		assert.Equal(t, test.labels, result.object.GetLabels(), name)
		assert.Equal(t, test.maxBytes, result.object.GetAnnotations()[maxBytes], name)
		assert.Equal(t, old.Finalizers, result.object.GetFinalizers(), name)
	}
	newFixture(t).admit(t, write{in: acme, by: alice, resource: kinds.Projects, old: old, object: edited(old, label("tier", "gold")), replaces: true}).
		requireRefusal(t, "only the platform's operators")
}

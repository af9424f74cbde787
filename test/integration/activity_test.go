package integration_test

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const (
	activities = "/apis/tenantplane.io/v1alpha1/activities"
	moments    = "/apis/tenantplane.io/v1alpha1/moments"
	restores   = "/apis/tenantplane.io/v1alpha1/restores"
	erasures   = "/apis/tenantplane.io/v1alpha1/erasures"
)

// activityOf returns the selected entries, the oldest first.
func activityOf(c *harness.Client, selector string) []tenantplane.Activity {
	var list tenantplane.ActivityList
	c.Get(activities + "?fieldSelector=" + url.QueryEscape(selector)).Into(&list)
	slices.Reverse(list.Items)
	return list.Items
}

// linesOf describes each entry as "ACTOR VERB RESOURCE NAME".
func linesOf(entries []tenantplane.Activity) (lines []string) {
	for _, e := range entries {
		actor, verb := "?", e.Verb
		if e.Actor != nil {
			actor = e.Actor.Name
		}
		if e.Refused {
			verb += "!"
		}
		lines = append(lines, strings.TrimSpace(strings.Join([]string{actor, verb, path.Join(e.Target.Resource, e.Target.Subresource), e.Target.Name}, " ")))
	}
	return lines
}

// onBothDatabases runs a test with the data directory's own, and with PostgreSQL.
func onBothDatabases(t *testing.T, test func(t *testing.T, flags ...string)) {
	t.Run("SQLite", func(t *testing.T) {
		t.Parallel()
		test(t)
	})
	t.Run("PostgreSQL", func(t *testing.T) {
		t.Parallel()
		test(t, harness.StartPostgres(t).Flag())
	})
}

func awaitAdmin(s *harness.Server, project *harness.Client, name, user string) *harness.Client {
	project.Create(clusterRoleBindings, binding("admin", "User", user))
	admin := s.As(user).InProject(name)
	admin.AwaitCode(http.StatusOK, activities)
	return admin
}

func TestActivitySaysWhoChangedWhat(t *testing.T) {
	t.Parallel()
	onBothDatabases(t, func(t *testing.T, flags ...string) {
		s := harness.Start(t, flags...)
		widgets, acme := defineWidgets(s), s.Organization("acme", "alice")
		web := acme.Project("web")
		alice := plugin{t: t, kubeconfig: web.Kubeconfig()}

		web.With("User-Agent", "deploy/1.0").Create(configMaps, "{metadata: {name: app}, data: {size: '0'}}")
		for i := range 50 {
			web.Patch(configMaps+"/app", fmt.Sprintf("data: {size: '%d'}", i+1))
		}
		s.Admin.With("Impersonate-User", "alice").InProject("web").Patch(configMaps+"/app", "{metadata: {labels: {a.b/c: d}}, data: {colour: red}}")
		web.Patch(configMaps+"/app?dryRun=All", "data: {dry: run}")
		web.Patch(configMaps+"/app", "{}")
		web.Create(leases, named("leader"))
		entries := activityOf(web, "target.resource=cm")
		require.Equal(t, []string{"alice create configmaps app", "alice update configmaps app", "alice update configmaps app"}, linesOf(entries))
		assert.Equal(t, "deploy/1.0", entries[0].Actor.Client)
		assert.EqualValues(t, 50, entries[1].Count)
		assert.Equal(t, []string{"data.size"}, entries[1].Paths)
		assert.Equal(t, []string{"data.colour", `metadata.labels["a.b/c"]`}, entries[2].Paths)
		assert.Equal(t, "system:tenantplane:admin", entries[2].Actor.Impersonator)
		assert.Empty(t, activityOf(web, "target.resource=leases"))
		assert.Regexp(t, `(?s)-  size: "0"\n  \+  size: "50".*\+  colour: red`, alice.run("activity --diff --kind configmap --name app --since 1h --actor alice"))

		owner := ownerKind{apiVersion: "example.com/v1", kind: "Widget", path: widgets}.create(web, "w", "")
		secretKind.create(web, "child", "", owner)
		web.Delete(widgets + "/w")
		web.AwaitCode(http.StatusNotFound, secrets+"/child")
		deletions := activityOf(web, "verb=delete")
		require.Equal(t, []string{"alice delete widgets.example.com w", "system:apiserver delete secrets child"}, linesOf(deletions))
		assert.Equal(t, &tenantplane.Cause{Kind: "Widget", Name: "w", Activity: deletions[0].Name}, deletions[1].Cause)
		web.Create(widgets, widget("name: doomed"))
		deleteWithProjectsObjects(s, harness.CRDs+"/widgets.example.com")
		s.Admin.AwaitCode(http.StatusNotFound, harness.CRDs+"/widgets.example.com")
		assert.Equal(t, "CustomResourceDefinition", activityOf(web, "verb=delete,target.name=doomed")[0].Cause.Kind)

		accountToken(web, "robot", "view")
		web.Create(clusterRoleBindings, binding("view", "User", "bob"))
		bob := s.As("bob").InProject("web")
		bob.Want(http.StatusForbidden, http.MethodGet, secrets, "")
		bob.Want(http.StatusForbidden, http.MethodGet, activities, "")
		web.Want(http.StatusForbidden, http.MethodDelete, namespaces+"/default", "")
		s.As("carol").InProject("web").Want(http.StatusForbidden, http.MethodGet, secrets, "")
		lines := linesOf(activityOf(web, ""))
		assert.Subset(t, lines, []string{"alice create serviceaccounts/token robot", "bob list! secrets", "alice delete! namespaces default"})
		assert.NotContains(t, strings.Join(lines, ","), "carol", "a stranger could fill the history")
		assert.Equal(t, &tenantplane.GrantChange{Role: "view", Added: []string{"User bob"}}, activityOf(web, "target.name=view-bob")[0].Grant)

		// Text that PostgreSQL would refuse, or a terminal obey, stops nobody's history.
		web.With("User-Agent", "\xff\xfe").Create(clusterRoles, `{"metadata": {"name": "a\u0000\u001b[2J`+strings.Repeat("x", 5000)+`"}}`)
		assert.NotContains(t, alice.run("activity --diff"), "\x1b")

		var paged []string
		for next := ""; ; {
			page := web.Get(activities + "?limit=3&continue=" + next)
			paged, next = append(paged, page.Names()...), page.List().Continue
			if next == "" {
				break
			}
		}
		assert.Equal(t, web.Get(activities).Names(), paged)
		assert.Contains(t, web.With("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").Get(activities).Body, "gave view to User bob")
		web.Want(http.StatusBadRequest, http.MethodGet, activities+"?fieldSelector=colour=red", "")
		web.Want(http.StatusMethodNotAllowed, http.MethodDelete, activities+"/"+paged[0], "")

		following := harness.Spawn(t, alice.command("activity --follow --kind configmaps -o json"))
		harness.Until(t, "the entries so far", func() bool { return strings.Contains(following.Logs(), "data.colour") })
		web.Create(configMaps, named("later"))
		harness.Until(t, "a new entry", func() bool { return strings.Contains(following.Logs(), `"later"`) })
		assert.Equal(t, 1, strings.Count(following.Logs(), "data.colour"))
	})
}

func TestTheVendorsReadsOfSecretsAreActivity(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	certs, acme := startCerts(s, "rules: "+certsRules), s.Organization("acme", "alice")
	fresh := 0
	for _, test := range []struct {
		name string
		read func(project string)
		want string
	}{
		{name: "a member", read: func(p string) { acme.InProject(p).Get(secrets) }},
		{name: "an operator's get", read: func(p string) { s.Admin.InProject(p).Get(secrets + "/s") }, want: "admin get secrets s"},
		{name: "a dry run", read: func(p string) { s.Admin.InProject(p).Patch(secrets+"/s?dryRun=All", "metadata: {labels: {a: b}}") }, want: "admin get secrets s"},
		{name: "a patch that changes nothing", read: func(p string) { s.Admin.InProject(p).Patch(secrets+"/s", "{}") }, want: "admin get secrets s"},
		{name: "impersonation", read: func(p string) { s.Admin.With("Impersonate-User", "alice").InProject(p).Get(secrets) }, want: "alice list secrets"},
		{name: "a list of all projects", read: func(string) { s.Admin.In(scope.ForAllProjects()).Get("/api/v1/secrets") }, want: "admin list secrets"},
		{name: "a list that finds nothing", read: func(string) { s.Admin.In(scope.ForAllProjects()).Get("/api/v1/secrets?labelSelector=no") }},
		{name: "the past", read: func(p string) {
			s.Admin.InProject(p).Create(moments, "{apiVersion: tenantplane.io/v1alpha1, kind: Moment, spec: {at: 0s, resource: secrets}}")
		}, want: "admin list secrets"},
		{name: "a template", read: func(p string) {
			s.Admin.Patch(harness.Projects+"/"+p, "metadata: {labels: {tenantplane.io/template: 'true'}}")
			s.Admin.Create("/apis/tenantplane.io/v1alpha1/plans", "{apiVersion: tenantplane.io/v1alpha1, kind: Plan, metadata: {name: peek}, spec: {template: "+p+"}}")
			plugin{t: t, kubeconfig: s.Kubeconfig()}.run("create peek --organization vendor --labels tenantplane.io/plan=peek")
		}, want: "system:apiserver list secrets"},
		{name: "a provider", read: func(p string) { certs.InProject(p).Get(secrets + "/s") }, want: "controller get secrets s"},
		{name: "a flat cluster", read: func(string) { flatClientOf(t, certs, "certs").Get("/api/v1/secrets") }, want: "controller list secrets"},
		{name: "a watch of all projects", read: func(p string) {
			for watch := certs.In(scope.ForAllProjects()).Watch("/api/v1/secrets?watch=1"); watch.Next().Object.Annotations[scope.ProjectAnnotation] != p; {
			}
		}, want: "controller watch secrets"},
	} {
		fresh++
		name := fmt.Sprint("p", fresh)
		project := acme.Project(name)
		project.Create(enrollments, enrollInCerts)
		project.Create(secrets, sharedSecret("s"))
		test.read(name)
		reads := linesOf(activityOf(project, "target.resource=secrets,verb!=create"))
		if test.want == "" {
			assert.Empty(t, reads, test.name)
		} else if assert.Len(t, reads, 1, test.name) {
			assert.Contains(t, reads[0], test.want, test.name)
		}
	}
	assert.Equal(t, "certs", activityOf(acme, "verb=watch")[0].Actor.Provider)

	gone := acme.Project("gone")
	revision := gone.Create(secrets, named("s")).Object().ResourceVersion
	acme.Delete(harness.Projects + "/gone")
	acme.AwaitCode(http.StatusNotFound, harness.Projects+"/gone")
	s.Admin.In(scope.ForAllProjects()).Get("/api/v1/secrets?resourceVersionMatch=Exact&resourceVersion=" + revision)
	assert.Len(t, activityOf(acme, "project=gone,verb=list"), 1)
}

func TestADiffIsOnlyForThoseWhoMayReadItAndHasNoSecret(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	web := s.Organization("acme", "alice").Project("web")
	web.Create(secrets, `{metadata: {name: s, annotations: {kubectl.kubernetes.io/last-applied-configuration: hunter2}}, stringData: {k: hunter2}}`)
	web.Patch(secrets+"/s", "stringData: {k: hunter3}")
	shown := plugin{t: t, kubeconfig: web.Kubeconfig()}.run("activity --diff --kind secrets")
	assert.Contains(t, shown, "k: (hidden, and changed)")
	assert.NotRegexp(t, "hunter|aHVudGVy", shown)

	web.Create(clusterRoles, `{metadata: {name: auditor}, rules: [{apiGroups: [tenantplane.io], resources: ["*"], verbs: [get, list, create]}]}`)
	web.Create(clusterRoleBindings, binding("auditor", "User", "bob"))
	bob := s.As("bob").InProject("web")
	bob.Want(http.StatusForbidden, http.MethodGet, activities+"/"+activityOf(bob, "target.name=s")[0].Name+"/diff", "")
	bob.Want(http.StatusForbidden, http.MethodPost, moments, "{apiVersion: tenantplane.io/v1alpha1, kind: Moment, spec: {at: 0s, resource: secrets}}")
}

func TestNoTenantSeesAnothersHistory(t *testing.T) {
	t.Parallel()
	onBothDatabases(t, func(t *testing.T, flags ...string) {
		s := harness.Start(t, flags...)
		acme, other := s.Organization("acme", "alice"), s.Organization("other", "bob")
		web, sibling := acme.Project("web"), acme.Project("sibling")
		web.Create(configMaps, named("private"))
		entry, before := activityOf(web, "target.name=private")[0].Name, now(web)
		assert.Equal(t, "web", activityOf(acme, "target.name=private")[0].Project)
		uid := string(acme.Get(harness.Projects + "/web").Object().UID)
		acme.Delete(harness.Projects + "/web")
		acme.AwaitCode(http.StatusNotFound, harness.Projects+"/web")
		s.FreeName("web")

		successor := other.Project("web")
		for _, c := range []*harness.Client{sibling, other, successor} {
			assert.NotContains(t, c.Get(activities).Body, "private")
			c.Want(http.StatusNotFound, http.MethodGet, activities+"/"+entry, "")
			c.Want(http.StatusNotFound, http.MethodGet, activities+"/"+entry+"/diff", "")
		}
		assert.NotContains(t, successor.Get(activities).Body, "alice")
		bob := plugin{t: t, kubeconfig: other.Kubeconfig()}
		assert.Contains(t, bob.fails("restore web --yes --at "+before), "did not exist at that moment")
		assert.Contains(t, bob.fails("export web --at "+entry+archiveFlag(t)), "has no activity with the ID")
		assert.Empty(t, other.Get(deletedProjects).Names())
		for _, action := range []string{"undelete", "forget"} {
			other.Want(http.StatusNotFound, http.MethodPost, deletedProjects+"/"+uid+"/"+action, "{}")
			s.As("alice").Want(http.StatusNotFound, http.MethodPost, deletedOrganizations+"/"+uid+"/"+action, "{}")
		}
		assert.Contains(t, plugin{t: t, kubeconfig: acme.Kubeconfig()}.fails("undelete web"), "another has its name")
	})
}

func TestAFloodHidesNobodyAndPushesNothingOut(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--max-activities-per-day=20")
	web := s.Organization("acme", "alice").Project("web")
	web.Create(configMaps, named("before"))
	robot := s.As(accountToken(web, "robot", "cluster-admin")).InProject("web")
	for i := range 1200 {
		robot.Create(configMaps, named(fmt.Sprint("flood-", i)))
	}
	web.Create(configMaps, named("after"))

	assert.Equal(t, []string{"alice create configmaps before", "alice create configmaps after"}, linesOf(activityOf(web, "actor=alice,target.resource=configmaps")))
	flood, counted := activityOf(web, "actor!=alice,target.resource=configmaps"), int64(0)
	for _, entry := range flood {
		counted += entry.Count
	}
	assert.EqualValues(t, 1200, counted)
	assert.Less(t, len(flood), 1050)
	assert.True(t, flood[len(flood)-1].Summary)
}

func TestAServerWithNoHistorySaysSo(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.StartEtcd(t, 1).Flag())
	assert.Regexp(t, `History: +none`, s.Logs())
	alice := plugin{t: t, kubeconfig: s.Organization("acme", "alice").Project("web").Kubeconfig()}
	for _, line := range []string{"activity", "restore web --at 1m", "undelete web", "list --deleted", "forget web --yes", "export web --at 1m" + archiveFlag(t)} {
		assert.Contains(t, alice.fails(line), "keeps no history", line)
	}
	for _, bad := range []string{"", "history.db", "mysql://a:hunter2@b/c", "postgres://a:hunter2@b:port/c"} {
		refusal := harness.New(t).Refuses("--history-database=" + bad)
		assert.Contains(t, refusal, "--history-database: it must be")
		assert.NotContains(t, refusal, "hunter2")
	}
}

func TestChangesInABackendAreActivity(t *testing.T) {
	t.Parallel()
	s, _ := harness.StartWithExampleBackend(t)
	web := s.Organization("acme", "alice").Project("web")
	noteKind.create(web, "memo", "")
	web.Patch(harness.Notes+"/memo?dryRun=All", "metadata: {labels: {a: b}}")
	web.Want(http.StatusOK, http.MethodDelete, harness.Notes+"/memo?dryRun=All", "{}")
	assert.Equal(t, []string{"alice create notes.notes.example.com", "alice delete notes.notes.example.com memo"}, linesOf(activityOf(web, "target.resource=notes")))
}

func TestAClientThatHangsUpStillHasItsNameOnTheChange(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	web := s.Organization("acme", "alice").Project("web")
	for i := range 400 {
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i%40)*200*time.Microsecond)
		web.DoContext(ctx, http.MethodPost, configMaps, named(fmt.Sprint("o", i)))
		cancel()
	}
	web.Create(configMaps, named("last"))
	harness.Eventually(t, func(c *assert.CollectT) {
		assert.Len(c, activityOf(web, "actor=alice,verb=create,target.resource=configmaps"), len(web.Get(configMaps).Names()))
	})
}

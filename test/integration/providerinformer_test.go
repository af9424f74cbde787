package integration_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/pkg/allprojects"
	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// follower is a real informer of a provider's Secrets, in all its projects.
type follower struct {
	store toolscache.Store
	// lists counts how often it has started from nothing.
	lists atomic.Int64

	mu        sync.Mutex
	newest    map[types.UID]int
	backwards []string
}

func newFollower(t *testing.T, config *rest.Config) *follower {
	f := &follower{newest: map[types.UID]int{}}
	config = scope.RouteByContext(config)
	config.Wrap(clients.Around(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if query := req.URL.Query(); query.Get("watch") == "" || query.Get("sendInitialEvents") == "true" {
			f.lists.Add(1)
		}
		return next.RoundTrip(req)
	}))
	var informer toolscache.Controller
	f.store, informer = toolscache.NewInformerWithOptions(toolscache.InformerOptions{
		ListerWatcher: allprojects.ListWatch(kubernetes.NewForConfigOrDie(config).CoreV1().Secrets("")), ObjectType: &corev1.Secret{},
		Handler: toolscache.ResourceEventHandlerFuncs{AddFunc: f.see, UpdateFunc: func(_, now any) { f.see(now) }},
	})
	go informer.RunWithContext(t.Context())
	harness.Until(t, "the informer's list", informer.HasSynced)
	return f
}

func (f *follower) see(obj any) {
	secret := obj.(*corev1.Secret)
	version, _ := strconv.Atoi(secret.ResourceVersion)
	f.mu.Lock()
	defer f.mu.Unlock()
	if version < f.newest[secret.UID] {
		f.backwards = append(f.backwards, fmt.Sprintf("%s went from %d to %d", secret.Name, f.newest[secret.UID], version))
	}
	f.newest[secret.UID] = version
}

func (f *follower) awaitEqualToAList(t *testing.T, all *harness.Client) {
	var want []string
	for _, item := range all.Get("/api/v1/secrets").List().Items {
		want = append(want, allprojects.JoinName(item.Annotations[scope.ProjectAnnotation], item.Name)+" "+item.ResourceVersion)
	}
	require.NotEmpty(t, want, "the workload must leave something to compare")
	harness.Eventually(t, func(c *assert.CollectT) {
		var got []string
		for _, obj := range f.store.List() {
			got = append(got, obj.(*corev1.Secret).Name+" "+obj.(*corev1.Secret).ResourceVersion)
		}
		assert.ElementsMatch(c, want, got)
	})
	f.mu.Lock()
	defer f.mu.Unlock()
	assert.Empty(t, f.backwards)
}

func TestAProvidersInformerFollowsItsProjects(t *testing.T) {
	t.Parallel()
	s, random := harness.Start(t), rand.New(rand.NewPCG(25, 3))
	certs, acme := startCerts(s, "rules: "+certsRules), s.Organization("acme", "alice")
	link, config := harness.StartLink(t, fmt.Sprint("127.0.0.1:", s.Port)), rest.CopyConfig(certs.Config)
	config.Host = "https://" + link.Address
	f := newFollower(t, config)
	const projects = 5
	for i := range projects {
		acme.Project(fmt.Sprint("p", i))
	}
	step := func(i int) {
		name := fmt.Sprint("p", random.IntN(projects))
		project, secret := acme.InProject(name), fmt.Sprint("s", random.IntN(6))
		switch draw := random.IntN(100); {
		case draw < 15:
			project.Do(http.MethodPost, enrollments, enrollInCerts)
		case draw < 21:
			project.Do(http.MethodDelete, enrollment, "")
		case draw < 25:
			only := []string{`{shared: "yes"}`, `{even: "true"}`}[random.IntN(2)]
			project.Do(http.MethodPatch, enrollment, `spec: {rules: [{apiGroups: [""], resources: [secrets], verbs: ["*"], selector: {matchLabels: `+only+`}}]}`)
		case draw < 26:
			deleteProject(s, name)
			acme.Project(name)
		case draw < 32:
			project.Do(http.MethodDelete, secrets+"/"+secret, "")
		default:
			labels := fmt.Sprintf(`{shared: "%s", even: "%t", step: "%d"}`, []string{"yes", "yes", "yes", "no"}[random.IntN(4)], i%2 == 0, i)
			if project.Do(http.MethodPatch, secrets+"/"+secret, "metadata: {labels: "+labels+"}").Code == http.StatusNotFound {
				project.Create(secrets, "metadata: {name: "+secret+", labels: "+labels+"}")
			}
		}
	}
	for i := range 300 {
		step(i)
	}
	f.awaitEqualToAList(t, certs.In(scope.ForAllProjects()))
	assert.Equal(t, int64(1), f.lists.Load(), "with no fault, it lists once")

	for round := range 3 {
		for i := range 100 {
			step(i)
			if i > 80 && random.IntN(10) == 0 {
				link.Drop()
			}
		}
		if round == 1 {
			s.Kill()
			s.Start()
		}
		f.awaitEqualToAList(t, certs.In(scope.ForAllProjects()))
	}
}

// A client that loses its connection among a project's old objects resumes from one of their versions.
func TestAProviderThatResumesFromAGainedObjectListsAgain(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	all, acme := startCerts(s, "rules: "+certsRules).In(scope.ForAllProjects()), s.Organization("acme", "alice")
	busy, late := acme.Project("busy"), acme.Project("late")
	busy.Create(enrollments, enrollInCerts)
	old := late.Create(secrets, sharedSecret("old")).Object().ResourceVersion
	listed := busy.Create(secrets, sharedSecret("busy")).Object().ResourceVersion
	busy.Patch(secrets+"/busy", "metadata: {labels: {version: two}}")
	joined := late.Create(enrollments, enrollInCerts).Object().ResourceVersion

	watch := all.Watch("/api/v1/secrets?allowWatchBookmarks=true&resourceVersion=" + listed)
	assert.Equal(t, "MODIFIED busy", watch.Next().String())
	assert.Equal(t, old, watch.Next().Object.ResourceVersion)
	assert.Equal(t, joined, watch.Next().Object.ResourceVersion)
	assert.Equal(t, http.StatusGone, all.Watch("/api/v1/secrets?resourceVersion="+old).Next().Code)
}

package readcache

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/tenantplane/tenantplane/internal/backends"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

var (
	platform = scope.ForPlatform()
	projectA = scope.ForProject("a")
	projectB = scope.ForProject("b")
)

// patience bounds every wait. It is long, because no test asserts speed.
const patience = 30 * time.Second

// fixture is a cache in front of a backend that gives each tenant one thing, whose colour is the tenant's name.
type fixture struct {
	*Cache
	t         *testing.T
	directory *directory.Directory
	// endWatches makes the backend end every watch, now and later.
	endWatches context.CancelFunc
}

func newFixture(t *testing.T, parentContexts string) *fixture {
	watching, endWatches := context.WithCancel(t.Context())
	backend := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Query().Has("watch") {
			w.(http.Flusher).Flush()
			<-watching.Done()
			return
		}
		_, _ = io.WriteString(w, listAt("5", thing("default", "x", req.Header.Get("X-Remote-Extra-Iam.miloapis.com%2fparent-Name"))))
	}))
	t.Cleanup(backend.Close)

	resolver := tenantstest.Resolver(t)
	resolver.Catalog = served()
	caller := backends.Caller{Endpoints: backends.Endpoints{"default/backend": backend.Listener.Addr().String()}}
	f := &fixture{
		Cache: New(Options{MaxInformers: 3}, resolver, caller), t: t, endWatches: endWatches,
		directory: tenantstest.Directory(t, tenantstest.Project("a", "acme", tenants.Active), tenantstest.Project("b", "acme", tenants.Active)),
	}
	t.Cleanup(func() { f.evict(0) })
	f.register("1", map[string]string{enableAnnotation: "true", v1alpha1.ParentContextsAnnotation: parentContexts})
	return f
}

// register adds or replaces the backend's APIService.
func (f *fixture) register(uid types.UID, annotations map[string]string) {
	require.NoError(f.t, f.resolver.APIServices.GetStore().Add(&apiregistrationv1.APIService{
		ObjectMeta: metav1.ObjectMeta{Name: "v1.example.com", UID: uid, Annotations: annotations},
		Spec: apiregistrationv1.APIServiceSpec{
			Group: "example.com", Version: "v1", InsecureSkipTLSVerify: true,
			Service: &apiregistrationv1.ServiceReference{Namespace: "default", Name: "backend", Port: new(int32(443))},
		},
	}))
}

// do returns the cache's answer, or "" if it passed the request on. In that case it calls passed.
func (f *fixture) do(in scope.Scope, line string, passed func()) string {
	w, ctx := httptest.NewRecorder(), tenantstest.Context(f.t, f.directory, in, tenantstest.User("alice"))
	request.Chain(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { passed() }), request.Step{Serve: f.Serve}).ServeHTTP(w, tenantstest.Request(f.t, ctx, line))
	return w.Body.String()
}

func (f *fixture) get(in scope.Scope) string {
	return f.do(in, "GET "+things+"/x"+anyVersion, func() {})
}

// warm reads until the cache answers for each tenant.
func (f *fixture) warm(scopes ...scope.Scope) {
	for _, in := range scopes {
		require.Eventually(f.t, func() bool { return f.get(in) != "" }, patience, time.Millisecond, "waiting for a hit in %s", in)
	}
}

// running counts the informers.
func (f *fixture) running() (n int) {
	for _, e := range f.entries {
		if e.informer != nil {
			n++
		}
	}
	return n
}

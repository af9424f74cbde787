// Package flat shows a provider all of its projects as one ordinary cluster, with nothing copied.
//
// Route turns a request for one namespace into that project's own, and one for all of them into one for all projects.
// What a write sends and is answered is translated as HTTP, outside upstream's handlers, so admission and storage see only real names.
// A read is translated as its objects are decoded, through an objects.Lens, so selectors, tables and every encoding need no code here.
package flat

import (
	"context"
	"maps"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/lru"

	"github.com/tenantplane/tenantplane/internal/providers"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// maxCompiled is far more providers than a server has.
const maxCompiled = 1024

// Cluster serves every provider's flat cluster. It is the server's auth.Guests, and leaves other requests to the Providers.
type Cluster struct {
	*providers.Providers

	// HasStarted is false while the mirror may lack a project.
	HasStarted func() bool

	enrolled *enrolled
	// compiled has the last *provider of each name.
	compiled *lru.Cache
}

// New must be called before the mirror runs.
func New(all *providers.Providers, hasStarted func() bool) *Cluster {
	return &Cluster{Providers: all, HasStarted: hasStarted, enrolled: followEnrolled(all.Source.Mirror), compiled: lru.New(maxCompiled)}
}

// provider is one version of a Provider, made ready for translating.
type provider struct {
	*tenantplane.Provider

	names  naming
	fields map[schema.GroupResource][]path
}

// providerNamed returns nil if there is none.
func (c *Cluster) providerNamed(ctx context.Context, name string) *provider {
	if current := c.Named(ctx, name); current != nil {
		return c.compiledOf(current)
	}
	return nil
}

func (c *Cluster) compiledOf(version *tenantplane.Provider) *provider {
	if last, isKept := c.compiled.Get(version.Name); isKept && last.(*provider).Provider == version {
		return last.(*provider)
	}
	made := compile(version)
	c.compiled.Add(version.Name, made)
	return made
}

func compile(from *tenantplane.Provider) *provider {
	p := &provider{Provider: from, names: namingOf(from), fields: maps.Clone(builtInFields)}
	for _, declared := range from.Spec.NamespaceFields {
		resource := schema.GroupResource{Group: declared.Group, Resource: declared.Resource}
		for _, text := range declared.Paths {
			if parsed, err := parsePath(text); err == nil { // Admission has refused any other.
				p.fields[resource] = append(p.fields[resource], parsed)
			}
		}
	}
	return p
}

// visit is a request that has come to a flat cluster's URL.
type visit struct {
	// provider is nil if the URL names none.
	provider *provider
	target
}

type visitKey struct{}

func withVisit(ctx context.Context, v *visit) context.Context {
	return context.WithValue(ctx, visitKey{}, v)
}

// visitOf returns nil for a request to any other URL.
func visitOf(ctx context.Context) *visit {
	v, _ := ctx.Value(visitKey{}).(*visit)
	return v
}

// IsVisit picks the requests to a flat cluster.
func IsVisit(req *http.Request) bool { return visitOf(req.Context()) != nil }

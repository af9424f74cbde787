package multicluster

import (
	"context"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/recorder"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

// projectCluster is one project's view of what all share. It holds nothing itself.
type projectCluster struct {
	provider *Provider
	project  *project
	// visit is set in the cluster that a controller is engaged with for a moment.
	visit *visit
}

func (c *projectCluster) GetHTTPClient() *http.Client    { return c.provider.http }
func (c *projectCluster) GetScheme() *runtime.Scheme     { return c.provider.options.Scheme }
func (c *projectCluster) GetRESTMapper() meta.RESTMapper { return c.provider.mapper }

func (c *projectCluster) GetConfig() *rest.Config {
	return ConfigFor(c.provider.platform, c.project.name)
}

// ConfigFor returns a copy of the platform's config that points at a project. A provider's leader election uses that of its home.
func ConfigFor(platform *rest.Config, project string) *rest.Config {
	config := rest.CopyConfig(platform)
	config.Host = strings.TrimSuffix(config.Host, "/") + scope.ForProject(project).Prefix()
	return config
}

func (c *projectCluster) GetCache() cache.Cache {
	return &projectCache{shared: c.provider.objects, project: c.project, visit: c.visit}
}

func (c *projectCluster) GetFieldIndexer() client.FieldIndexer { return c.GetCache() }

func (c *projectCluster) GetClient() client.Client { return c.client(true) }

func (c *projectCluster) GetAPIReader() client.Reader { return c.client(false) }

func (c *projectCluster) client(isCached bool) client.Client {
	type key struct {
		project  *project
		isCached bool
	}
	p := c.provider
	if kept, isKept := p.clients.Get(key{project: c.project, isCached: isCached}); isKept {
		return kept.(client.Client)
	}
	made, err := p.newClient(c.project, isCached)
	utilruntime.Must(err) // New has made one from the same config and options.
	p.clients.Add(key{project: c.project, isCached: isCached}, made)
	return made
}

func (p *Provider) newClient(in *project, isCached bool) (client.Client, error) {
	options := client.Options{HTTPClient: p.http, Scheme: p.options.Scheme, Mapper: p.mapper}
	if isCached {
		options.Cache = &client.CacheOptions{Reader: &projectCache{shared: p.objects, project: in}, DisableFor: p.options.Uncached}
	}
	return client.New(ConfigFor(p.platform, in.name), options)
}

func (c *projectCluster) GetEventRecorderFor(name string) record.EventRecorder {
	return c.provider.events.coreRecorder(c.GetScheme(), c.project.name, name)
}

func (c *projectCluster) GetEventRecorder(name string) recorder.EventRecorder {
	return c.provider.events.recorder(c.GetScheme(), c.project.name, name)
}

// Start has nothing to start.
func (c *projectCluster) Start(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

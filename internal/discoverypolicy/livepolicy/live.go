// Package livepolicy keeps the policy in force up to date with files, API objects and annotations.
package livepolicy

import (
	"cmp"
	"context"
	"net/http"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantplane/tenantplane/internal/discoverypolicy/policyset"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	"github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/discovery"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Policy is the policy in force.
type Policy struct {
	// Objects follows the DiscoveryContextPolicy objects. The caller runs it.
	Objects clients.Informer[*v1alpha1.DiscoveryContextPolicy]
	// Relabel, if set, corrects the labels by which a tenant's view is chosen.
	Relabel func(scope.Scope, labels.Set) labels.Set
	// KeptFrom, if set, returns the groups that the tenant of a request is not shown, even with the filter off.
	KeptFrom func(context.Context) []string

	filtering bool
	files     *Files
	catalog   *catalog.Catalog
	directory *directory.Directory

	current atomic.Pointer[compiled]
	synced  atomic.Bool
}

type compiled struct {
	set      policyset.Set
	resolver *discovery.Resolver
}

// New returns a policy that holds only the files until it runs.
func New(filtering bool, files *Files, client *clients.Tenantplane, served *catalog.Catalog, directory *directory.Directory) *Policy {
	p := &Policy{
		Objects:   clients.NewInformer(clients.ListWatch(client.Policies), &v1alpha1.DiscoveryContextPolicy{}, kinds.Policies, nil),
		filtering: filtering, files: files, catalog: served, directory: directory,
	}
	p.use(policyset.Set{Policies: files.policies, Filtering: filtering})
	return p
}

// Set returns the policy in force. It is the same value for as long as Resolver is.
func (p *Policy) Set() policyset.Set { return p.current.Load().set }

// Resolver returns the policy in force, compiled.
func (p *Policy) Resolver() *discovery.Resolver { return p.current.Load().resolver }

// HasSynced reports whether the API objects and annotations are in force.
func (p *Policy) HasSynced() bool { return p.synced.Load() }

// Served returns the server's unfiltered discovery.
func (p *Policy) Served() discovery.Served { return p.catalog.Current().Served }

// View returns what the tenant of a request is shown.
func (p *Policy) View(ctx context.Context) discovery.View {
	var view discovery.View
	switch in, state := request.Scope(ctx), request.From(ctx); {
	case !p.filtering:
		view = p.Resolver().View(scope.ForPlatform(), nil) // That shows everything.
	case state != nil && state.IsStranger:
		view = p.Resolver().View(in, nil)
	default:
		view = p.ViewOf(in)
	}
	if p.KeptFrom == nil {
		return view
	}
	return view.Without(p.KeptFrom(ctx))
}

// ViewOf returns what policy shows a tenant, by its labels now.
func (p *Policy) ViewOf(s scope.Scope) discovery.View {
	var effective labels.Set
	if tenant := p.directory.Cached(s); tenant != nil {
		effective = tenant.EffectiveLabels()
	}
	if p.Relabel != nil {
		effective = p.Relabel(s, effective)
	}
	return p.Resolver().View(s, effective)
}

// Sees reports whether the tenant of a request finds one version of a custom resource in its discovery.
func (p *Policy) Sees(ctx context.Context, resource schema.GroupVersionResource) bool {
	return kinds.IsExtension(resource.GroupResource()) && !kinds.IsShipped(resource.GroupResource()) && p.View(ctx).Shows(resource)
}

// MayHideVersions reports whether any rule in force is limited to some versions.
func (p *Policy) MayHideVersions() bool {
	return slices.ContainsFunc(p.Set().Policies, func(policy discovery.Policy) bool {
		return slices.ContainsFunc(policy.Spec.Rules, func(rule v1alpha1.Rule) bool { return rule.OnlyVersions() != nil })
	})
}

// ProjectLabels returns the labels of every project, inherited ones included.
func (p *Policy) ProjectLabels() []labels.Set {
	var all []labels.Set
	for _, project := range p.directory.AllProjects() {
		all = append(all, project.EffectiveLabels())
	}
	return all
}

// ServeHTTP answers with the Set, for the policy commands.
func (p *Policy) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	responsewriters.WriteRawJSON(http.StatusOK, p.Set(), w)
}

// Run follows every source until ctx ends, and calls changed after each change.
func (p *Policy) Run(ctx context.Context, crds clients.CRDInformer, apiServices clients.APIServiceInformer, changed func()) {
	if !cache.WaitForCacheSync(ctx.Done(), p.Objects.HasSynced, crds.HasSynced, apiServices.HasSynced) {
		return
	}
	dirty := make(chan struct{}, 1)
	markDirty := func(string) {
		select {
		case dirty <- struct{}{}:
		default:
		}
	}
	p.Objects.OnChange(ctx, markDirty)
	crds.OnChange(ctx, markDirty)
	apiServices.OnChange(ctx, markDirty)
	poll := time.NewTicker(filePoll)
	defer poll.Stop()

	lastSeen := map[schema.GroupVersionResource]seenExtension{}
	for stale := true; ; {
		if stale {
			extensions, lingering := withLingering(extensionsOf(crds, apiServices), lastSeen)
			if lingering {
				time.AfterFunc(annotationLinger, func() { markDirty("") })
			}
			if p.use(policyset.Set{Policies: slices.Concat(p.files.policies, p.objects()), Extensions: extensions, Filtering: p.filtering}) {
				changed()
			}
			p.synced.Store(true)
		}
		select {
		case <-dirty:
			stale = true
		case <-poll.C:
			stale = p.files.reload(p)
		case <-ctx.Done():
			return
		}
	}
}

// use keeps the resolver if nothing that matters changed, and with it every rendered document.
func (p *Policy) use(set policyset.Set) (changed bool) {
	if last := p.current.Load(); last != nil && reflect.DeepEqual(last.set, set) {
		return false
	}
	p.current.Store(&compiled{set: set, resolver: set.Resolver()})
	return true
}

func (p *Policy) objects() []discovery.Policy {
	var policies []discovery.Policy
	for _, object := range p.Objects.All() {
		policies = append(policies, discovery.Policy{DiscoveryContextPolicy: &v1alpha1.DiscoveryContextPolicy{
			ObjectMeta: metav1.ObjectMeta{Name: object.Name, Annotations: object.Annotations, Generation: object.Generation},
			Spec:       object.Spec,
		}})
	}
	slices.SortFunc(policies, func(a, b discovery.Policy) int { return cmp.Compare(a.Name, b.Name) })
	return policies
}

// Package directory knows which organizations and projects exist.
package directory

import (
	"context"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// readyTimeout outlasts a change of controller leader.
	readyTimeout = 30 * time.Second
	readyPoll    = 5 * time.Millisecond
	// distrustFor is far longer than an informer lags.
	distrustFor = 10 * time.Second

	byOrganization = "organization"
)

// Directory answers from memory for settled tenants, and asks storage about the rest.
type Directory struct {
	Projects      clients.Informer[*resourcemanager.Project]
	Organizations clients.Informer[*resourcemanager.Organization]
	Plans         clients.Informer[*tenantplane.Plan]
	Defaults      limits.Defaults

	client   *clients.Tenantplane
	deleting *utilcache.LRUExpireCache
	counts   *projectCounts
}

// Feeds fill a Directory.
type Feeds struct {
	// Projects and Organizations give objects that a Trimmer has been through.
	Projects, Organizations cache.ListerWatcher
	Plans                   cache.ListerWatcher
	// LastProjectChange returns the revision of the last write to any Project, on any replica.
	LastProjectChange func(context.Context) (int64, error)
}

// New returns a directory whose informers the caller runs.
func New(client *clients.Tenantplane, feeds Feeds, defaults limits.Defaults) *Directory {
	projects := clients.NewInformer(feeds.Projects, &resourcemanager.Project{}, kinds.Projects, cache.TypedIndexers[*resourcemanager.Project]{
		byOrganization: func(p *resourcemanager.Project) ([]string, error) { return []string{p.Spec.OwnerRef.Name}, nil },
	})
	return &Directory{
		Projects:      projects,
		Organizations: clients.NewInformer(feeds.Organizations, &resourcemanager.Organization{}, kinds.Organizations, nil),
		Plans:         clients.NewInformer(feeds.Plans, &tenantplane.Plan{}, kinds.Plans, nil),
		Defaults:      defaults,
		client:        client,
		deleting:      utilcache.NewLRUExpireCache(1024),
		counts:        countProjects(projects, feeds.LastProjectChange),
	}
}

// Cached returns the tenant as the informers last saw it, or nil.
func (d *Directory) Cached(s scope.Scope) *tenants.Tenant {
	switch s.Type {
	case scope.Project:
		if project, err := d.Projects.Get(s.Name); err == nil {
			return d.complete(tenants.FromProject(project))
		}
	case scope.Organization:
		if organization, err := d.Organizations.Get(s.Name); err == nil {
			return d.complete(tenants.FromOrganization(organization))
		}
	}
	return nil
}

// LimitsOf is Cached, but gives a tenant that the informers lack the default limits.
func (d *Directory) LimitsOf(s scope.Scope) *tenants.Tenant {
	if tenant := d.Cached(s); tenant != nil {
		return tenant
	}
	return &tenants.Tenant{ObjectMeta: &metav1.ObjectMeta{Name: s.Name}, Scope: s, Defaults: d.Defaults}
}

// complete adds what a tenant has from its organization and its plans.
func (d *Directory) complete(t *tenants.Tenant) *tenants.Tenant {
	if t.Scope.Type == scope.Project {
		if organization, err := d.Organizations.Get(t.Organization); err == nil {
			t.OrganizationLabels = organization.Labels
		}
	}
	d.AddPlans(t)
	return t
}

// AddPlans gives a tenant the defaults, and the plans that its labels name. A plan that does not exist gives nothing.
func (d *Directory) AddPlans(t *tenants.Tenant) {
	t.Defaults = d.Defaults
	for _, name := range [...]string{t.Labels[tenantplane.PlanLabel], t.OrganizationLabels[tenantplane.PlanLabel]} {
		if name == "" {
			continue
		}
		if plan, err := d.Plans.Get(name); err == nil {
			t.Plans = append(t.Plans, plan)
		}
	}
}

// AllProjects returns every project, in no order.
func (d *Directory) AllProjects() []*tenants.Tenant { return d.tenantsOf(d.Projects.All()) }

// ProjectsOf returns an organization's projects, in no order.
func (d *Directory) ProjectsOf(organization string) []*tenants.Tenant {
	projects, _ := d.Projects.GetTypedIndexer().ByTypedIndex(byOrganization, organization) // It fails only for an unknown index.
	return d.tenantsOf(projects)
}

func (d *Directory) tenantsOf(projects []*resourcemanager.Project) []*tenants.Tenant {
	found := make([]*tenants.Tenant, len(projects))
	for i, project := range projects {
		found[i] = d.complete(tenants.FromProject(project))
	}
	return found
}

// OrganizationIn returns the name of the organization that a context belongs to, if any.
func (d *Directory) OrganizationIn(s scope.Scope) string {
	if s.Type == scope.Organization {
		return s.Name
	}
	if s.IsProject() {
		if project, err := d.Projects.Get(s.Name); err == nil {
			return project.Spec.OwnerRef.Name
		}
	}
	return ""
}

// OwnerOf returns the organization of the project that was created at a revision, or nothing if the informer has yet to see it.
func (d *Directory) OwnerOf(name string, created int64) string {
	project, err := d.Projects.Get(name)
	if err != nil {
		return ""
	}
	if seen, _ := strconv.ParseInt(project.ResourceVersion, 10, 64); seen < created { // Storage wrote it.
		return ""
	}
	return project.Spec.OwnerRef.Name
}

// CheckPlanExists asks storage about a plan that the informer lacks.
func (d *Directory) CheckPlanExists(ctx context.Context, name string) error {
	_, err := d.Plans.Get(name)
	if err != nil {
		_, err = d.client.Plans.Get(ctx, name, metav1.GetOptions{})
	}
	return err
}

// NoteDeletion makes Lookup bypass the informer for a while, so that the request
// after a deletion sees it.
func (d *Directory) NoteDeletion(s scope.Scope) { d.deleting.Add(s, nil, distrustFor) }

// Lookup returns the tenant, or a NotFound error.
func (d *Directory) Lookup(ctx context.Context, s scope.Scope) (*tenants.Tenant, error) {
	if tenant := d.Cached(s); tenant != nil && tenant.Phase == tenants.Active {
		if _, distrusted := d.deleting.Get(s); !distrusted {
			return tenant, nil
		}
	}
	if s.Type == scope.Organization {
		organization, err := d.client.Organizations.Get(ctx, s.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return d.complete(tenants.FromOrganization(organization)), nil
	}
	project, err := d.client.Projects.Get(ctx, s.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return d.complete(tenants.FromProject(project)), nil
}

// AwaitReady is Lookup, but waits while a new tenant is being set up. That is what
// lets a creator's very next request succeed, on any replica.
func (d *Directory) AwaitReady(ctx context.Context, s scope.Scope) (*tenants.Tenant, error) {
	tenant, err := d.Lookup(ctx, s)
	if err != nil {
		return nil, err
	}
	// Storage checks writes against the informer, so it too must have seen this tenant.
	settled := func(context.Context) (bool, error) {
		cached := d.Cached(s)
		if cached != nil && cached.UID != tenant.UID {
			return false, nil // The grants that this replica has are another tenant's.
		}
		if cached == nil || !cached.Phase.IsServed() {
			return tenant.Phase.IsDeleting(), nil
		}
		if !tenant.Phase.IsServed() {
			tenant = cached
		}
		return true, nil
	}
	if done, _ := settled(ctx); !done {
		defer request.Pause(ctx)()
		err = wait.PollUntilContextTimeout(ctx, readyPoll, readyTimeout, false, settled)
	}
	if err != nil || !tenant.Phase.IsServed() {
		return nil, apistatus.Unavailable("%s is not ready", s)
	}
	return tenant, nil
}

// ForRequest returns the tenant that a caller's request is in.
func (d *Directory) ForRequest(ctx context.Context, s scope.Scope, caller user.Info) (*tenants.Tenant, error) {
	if !tenants.IsServer(caller) {
		return d.AwaitReady(ctx, s)
	}
	// The controllers work in tenants that are not ready, from this same informer.
	if tenant := d.Cached(s); tenant != nil {
		return tenant, nil
	}
	return d.Lookup(ctx, s)
}

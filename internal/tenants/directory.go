package tenants

import (
	"context"
	"maps"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantplane/tenantplane/internal/kinds"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/request/budget"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// readyTimeout outlasts a change of controller leader.
	readyTimeout = 30 * time.Second
	readyPoll    = 5 * time.Millisecond
	// distrustFor is far longer than an informer lags.
	distrustFor = 10 * time.Second
)

// Directory answers from memory for settled tenants, and asks storage about the rest.
type Directory struct {
	Projects      clients.Informer[*resourcemanager.Project]
	Organizations clients.Informer[*resourcemanager.Organization]

	client   *clients.Own
	deleting *utilcache.LRUExpireCache
	counts   *projectCounts
}

// Feeds fill a Directory.
type Feeds struct {
	// Projects and Organizations give objects that Trim has been through.
	Projects, Organizations cache.ListerWatcher
	// LastProjectChange returns the revision of the last write to any Project, on any replica.
	LastProjectChange func(context.Context) (int64, error)
}

// NewDirectory returns a directory whose informers the caller runs.
func NewDirectory(client *clients.Own, feeds Feeds) *Directory {
	projects := clients.NewInformer(feeds.Projects, &resourcemanager.Project{}, kinds.Projects, nil)
	return &Directory{
		Projects:      projects,
		Organizations: clients.NewInformer(feeds.Organizations, &resourcemanager.Organization{}, kinds.Organizations, nil),
		client:        client,
		deleting:      utilcache.NewLRUExpireCache(1024),
		counts:        countProjects(projects, feeds.LastProjectChange),
	}
}

// Trim drops what the server never reads of a tenant. So a controller must patch a tenant's metadata, and not update it.
func Trim(tenant *metav1.ObjectMeta) {
	tenant.OwnerReferences, tenant.GenerateName = nil, ""
	maps.DeleteFunc(tenant.Annotations, func(key, _ string) bool { return !strings.HasPrefix(key, ReservedPrefix) })
	// A map keeps its size when keys are deleted.
	tenant.Annotations = maps.Collect(maps.All(tenant.Annotations))
}

// Cached returns the tenant as the informers last saw it, or nil.
func (d *Directory) Cached(s scope.Scope) *Tenant {
	switch s.Type {
	case scope.Project:
		if project, err := d.Projects.Get(s.Name); err == nil {
			return FromProject(project)
		}
	case scope.Organization:
		if organization, err := d.Organizations.Get(s.Name); err == nil {
			return FromOrganization(organization)
		}
	}
	return nil
}

// NoteDeletion makes Lookup bypass the informer for a while, so that the request
// after a deletion sees it.
func (d *Directory) NoteDeletion(s scope.Scope) { d.deleting.Add(s, nil, distrustFor) }

// Lookup returns the tenant, or a NotFound error.
func (d *Directory) Lookup(ctx context.Context, s scope.Scope) (*Tenant, error) {
	if tenant := d.Cached(s); tenant != nil && tenant.Phase == Active {
		if _, distrusted := d.deleting.Get(s); !distrusted {
			return tenant, nil
		}
	}
	if s.Type == scope.Organization {
		organization, err := d.client.Organizations.Get(ctx, s.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return FromOrganization(organization), nil
	}
	project, err := d.client.Projects.Get(ctx, s.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return FromProject(project), nil
}

// AwaitReady is Lookup, but waits while a new tenant is being set up. That is what
// lets a creator's very next request succeed, on any replica.
func (d *Directory) AwaitReady(ctx context.Context, s scope.Scope) (*Tenant, error) {
	tenant, err := d.Lookup(ctx, s)
	if err != nil {
		return nil, err
	}
	// Storage checks writes against the informer, so it too must have seen this tenant.
	settled := func(context.Context) (bool, error) {
		cached := d.Cached(s)
		if cached == nil || cached.UID != tenant.UID || !cached.Phase.IsServed() {
			return tenant.Phase.IsDeleting(), nil
		}
		if !tenant.Phase.IsServed() {
			tenant = cached
		}
		return true, nil
	}
	if done, _ := settled(ctx); !done {
		defer budget.Pause(ctx)()
		err = wait.PollUntilContextTimeout(ctx, readyPoll, readyTimeout, false, settled)
	}
	if err != nil || !tenant.Phase.IsServed() {
		return nil, apistatus.Unavailable("%s is not ready", s)
	}
	return tenant, nil
}

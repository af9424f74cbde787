package tenants

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantplane/tenantplane/internal/kinds"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	byOrganization = "organization"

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
}

// NewDirectory returns a directory whose informers the caller runs.
func NewDirectory(client *clients.Own) *Directory {
	indexers := cache.TypedIndexers[*resourcemanager.Project]{
		byOrganization: func(project *resourcemanager.Project) ([]string, error) {
			return []string{project.Spec.OwnerRef.Name}, nil
		},
	}
	return &Directory{
		Projects:      clients.NewInformer(clients.ListWatch(client.Projects), &resourcemanager.Project{}, kinds.Projects, indexers),
		Organizations: clients.NewInformer(clients.ListWatch(client.Organizations), &resourcemanager.Organization{}, kinds.Organizations, nil),
		client:        client,
		deleting:      utilcache.NewLRUExpireCache(1024),
	}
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

// CountProjects returns how many projects the informer holds for an organization.
func (d *Directory) CountProjects(organization string) int {
	keys, _ := d.Projects.GetIndexer().IndexKeys(byOrganization, organization) // The index exists.
	return len(keys)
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
		err = wait.PollUntilContextTimeout(ctx, readyPoll, readyTimeout, false, settled)
	}
	if err != nil || !tenant.Phase.IsServed() {
		return nil, apistatus.Unavailable("%s is not ready", s)
	}
	return tenant, nil
}

package customers

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/customers/computed"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func (a API) newUsages() computed.Resource[*tenantplane.Usage] {
	return computed.Resource[*tenantplane.Usage]{
		Name: kinds.Usages, Empty: &tenantplane.Usage{}, EmptyList: &tenantplane.UsageList{},
		Mirror: a.Mirror, CatchUp: a.Directory.CatchUp, Compute: a.usages,
		Table: computed.Table[*tenantplane.Usage]{
			Columns: []string{"Plan", "Objects", "Stored", "Allowed", "State", "Organization"},
			Cells: func(u *tenantplane.Usage) []string {
				var objects int64
				for _, resource := range u.Resources {
					objects += resource.Objects
				}
				return []string{u.Plan, fmt.Sprint(objects), humanize.IBytes(uint64(u.Bytes)), humanize.IBytes(uint64(u.BytesLimit)), u.State, u.Organization}
			},
		},
	}
}

// projectsIn returns the projects that a context covers, sorted by name, or with a name, that one of them.
func (a API) projectsIn(ctx context.Context, name string) (projects []*tenants.Tenant) {
	switch s := request.Scope(ctx); {
	case s.IsProject():
		// The directory may have caught up since the request began, but never stands in with a later project of the name.
		if own, latest := request.Tenant(ctx), a.Directory.Cached(s); own != nil && latest != nil && latest.UID == own.UID {
			projects = append(projects, latest)
		}
	case name != "":
		if project := a.Directory.Cached(scope.ForProject(name)); project != nil && (s.Type != scope.Organization || project.Organization == s.Name) {
			projects = append(projects, project)
		}
	case s.Type == scope.Organization:
		projects = a.Directory.ProjectsOf(s.Name)
	case s.Type == scope.Platform, s.IsAllProjects():
		projects = a.Directory.AllProjects()
	}
	slices.SortFunc(projects, func(a, b *tenants.Tenant) int { return cmp.Compare(a.Name, b.Name) })
	return projects
}

func (a API) usages(ctx context.Context, name string) (found []*tenantplane.Usage, _ error) {
	s := request.Scope(ctx)
	projects := a.projectsIn(ctx, name)
	if organization := a.Directory.Cached(s); name == tenantplane.NewProjectUsage && s.Type == scope.Organization && organization != nil {
		projects = append(projects, organization.NewProject(name))
	}
	for _, project := range projects {
		state, err := a.stateOf(ctx, project)
		if err := cmp.Or(err, computed.MakeRoom(ctx, 1)); err != nil {
			return nil, err
		}
		used := &tenantplane.Usage{
			ObjectMeta: metav1.ObjectMeta{
				Name: project.Name, UID: project.UID, Labels: project.EffectiveLabels(), CreationTimestamp: project.CreationTimestamp,
			},
			Organization: project.Organization, Plan: project.Plan(), State: state,
			BytesLimit:   project.Limit(limits.Bytes).Value,
			ObjectsLimit: project.Limit(limits.Objects).Value,
			Resources:    []tenantplane.ResourceUsage{},
		}
		if request.SpansProjects(ctx) {
			objects.Stamp(used, project.Scope)
		}
		// An export records these UIDs, and a member may read neither the Project nor the Organization.
		if organization := a.Directory.Cached(scope.ForOrganization(project.Organization)); organization != nil {
			used.OwnerReferences = []metav1.OwnerReference{organization.Reference()}
		}
		served := a.Resolver.In(ctx, project.Scope)
		used.Backends = a.inBackends(ctx, served)
		a.count(project, served, used)
		found = append(found, used)
	}
	return found, nil
}

func asServed(r resources.Resource) tenantplane.ServedResource {
	if !r.IsListed {
		r.Version = ""
	}
	return tenantplane.ServedResource{Resource: r.GroupResource().String(), Version: r.Version, Kind: r.Kind}
}

// inShownVersion returns another version of a resource, if policy hides this one from the project and shows that.
func (a API) inShownVersion(served resources.Set, r resources.Resource) resources.Resource {
	if r.IsPrivate() || a.IsShown(served.Scope, r.GroupVersionResource) {
		return r
	}
	for _, listed := range a.Resolver.Catalog.Current().VersionsOf(r.GroupResource()) {
		if a.IsShown(served.Scope, listed.GroupVersionResource) {
			return served.Resolve(listed.GroupVersionResource)
		}
	}
	return r
}

// inBackends returns the kinds that a project may hold in backends.
func (a API) inBackends(ctx context.Context, served resources.Set) (found []tenantplane.ServedResource) {
	listed, unknown := served.InBackends("list", "create")
	for _, gv := range unknown {
		listed = append(listed, served.Resolve(gv.WithResource("*")))
	}
	for _, r := range listed {
		if r := a.inShownVersion(served, r); !a.IsKeptFromCaller(ctx, served.Scope, r) {
			found = append(found, asServed(r))
		}
	}
	return found
}

func (a API) count(project *tenants.Tenant, served resources.Set, into *tenantplane.Usage) {
	amounts := map[schema.GroupResource]usage.Amount{}
	a.Mirror.Paused(func(revision int64) {
		into.ResourceVersion = strconv.FormatInt(revision, 10)
		// What is stored under the name of a project that is not set up yet may be an earlier project's.
		if project.Phase != tenants.Initializing && project.Phase != tenants.Abandoned {
			amounts = a.Usage.Of(project.Scope)
		}
	})
	for _, resource := range project.PlannedResources() {
		if _, isHeld := amounts[resource]; !isHeld {
			amounts[resource] = usage.Amount{}
		}
	}
	for resource, amount := range amounts {
		stored, _ := served.Stored(resource)
		if listed := served.Resolve(resource.WithVersion("")); !stored.IsListed && listed.IsListed && listed.Origin != resources.Backend {
			stored = listed
		}
		where := asServed(a.inShownVersion(served, stored))
		where.Resource = resource.String()
		if resource != kinds.Events { // They have room of their own.
			into.Bytes += amount.Bytes
		}
		into.Resources = append(into.Resources, tenantplane.ResourceUsage{
			ServedResource: where, Objects: amount.Objects, Bytes: amount.Bytes,
			ObjectsLimit: project.ObjectLimit(resource).Value,
		})
	}
	slices.SortFunc(into.Resources, func(a, b tenantplane.ResourceUsage) int { return cmp.Compare(a.Resource, b.Resource) })
}

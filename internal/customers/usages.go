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

	"github.com/tenantplane/tenantplane/internal/limits"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/internal/tenants"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func (a API) newUsages() computed[*tenantplane.Usage] {
	return computed[*tenantplane.Usage]{
		resource: kinds.Usages, empty: &tenantplane.Usage{}, list: &tenantplane.UsageList{},
		mirror: a.Mirror, catchUp: a.Directory.CatchUp, compute: a.usages,
		table: table[*tenantplane.Usage]{
			columns: []string{"Plan", "Objects", "Stored", "Allowed", "State"},
			cells: func(u *tenantplane.Usage) []string {
				var objects int64
				for _, resource := range u.Resources {
					objects += resource.Objects
				}
				return []string{u.Plan, fmt.Sprint(objects), humanize.IBytes(uint64(u.Bytes)), humanize.IBytes(uint64(u.BytesLimit)), u.State}
			},
		},
	}
}

// projectsIn returns the projects that a context covers, sorted by name, or with a name, that one of them.
func (a API) projectsIn(s scope.Scope, name string) (projects []*tenants.Tenant) {
	switch {
	case s.IsProject() || name != "":
		if s.IsProject() {
			name = s.Name
		}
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
	projects := a.projectsIn(s, name)
	if organization := a.Directory.Cached(s); name == tenantplane.NewProjectUsage && s.Type == scope.Organization && organization != nil {
		projects = append(projects, organization.NewProject(name))
	}
	served, inBackends := a.served()
	for _, project := range projects {
		state, err := a.stateOf(ctx, project)
		if err := cmp.Or(err, makeRoom(ctx, 1)); err != nil {
			return nil, err
		}
		used := &tenantplane.Usage{
			ObjectMeta: metav1.ObjectMeta{
				Name: project.Name, Labels: project.EffectiveLabels(), CreationTimestamp: project.CreationTimestamp,
				Annotations: map[string]string{scope.ProjectAnnotation: project.Name},
			},
			Organization: project.Organization, Plan: project.Plan(), State: state,
			BytesLimit:   project.Limit(limits.Bytes).Value,
			ObjectsLimit: project.Limit(limits.Objects).Value,
			Resources:    []tenantplane.ResourceUsage{}, Backends: inBackends,
		}
		a.count(ctx, project, served, used)
		found = append(found, used)
	}
	return found, nil
}

// served says where to list each kind that is stored here, and which kinds a project may hold in backends.
func (a API) served() (stored map[schema.GroupResource]tenantplane.ServedResource, inBackends []tenantplane.ServedResource) {
	stored = map[schema.GroupResource]tenantplane.ServedResource{}
	current := a.Catalog.Current()
	for _, r := range current.Preferred() {
		served := tenantplane.ServedResource{Resource: r.GroupResource().String(), Version: r.Version, Kind: r.Kind}
		if !a.Backends.Serves(r.GroupVersion()) {
			stored[r.GroupResource()] = served
		} else if a.Backends.KeepsProjectsApart(r.GroupVersion()) && r.Supports("list", "create") {
			inBackends = append(inBackends, served)
		}
	}
	for _, gv := range a.Backends.Unknown(current) {
		if a.Backends.KeepsProjectsApart(gv) {
			inBackends = append(inBackends, tenantplane.ServedResource{Resource: "*." + gv.Group})
		}
	}
	return stored, inBackends
}

func (a API) count(ctx context.Context, project *tenants.Tenant, served map[schema.GroupResource]tenantplane.ServedResource, into *tenantplane.Usage) {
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
	own := a.OwnAPIs.Of(ctx, project.Scope)
	into.Backends = slices.DeleteFunc(slices.Clone(into.Backends), func(r tenantplane.ServedResource) bool {
		resource := schema.ParseGroupResource(r.Resource)
		return own.Owns(resource.Group) || !a.Reaches(ctx, project.Scope, resource.WithVersion(r.Version))
	})
	for resource, amount := range amounts {
		where := served[resource]
		where.Resource = resource.String()
		if crd, err := a.CRDOf(resource); err == nil && where.Version != "" {
			where.Version = cmp.Or(kinds.ServedStorageVersion(crd), where.Version)
		}
		if kind := own.Kind(resource); kind != nil && kind.IsEstablished() {
			where.Version, where.Kind = kind.ServedVersion(), kind.Accepted.Kind
		}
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

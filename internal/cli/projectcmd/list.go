package projectcmd

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func (p *plugin) newList() *cobra.Command {
	var options metav1.ListOptions
	var showsDeleted bool
	command := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List projects", Args: exactArgs(0)}
	output := addListOutput(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		if showsDeleted {
			return p.listDeleted(command, output)
		}
		projects, ifNone, err := p.listProjects(command.Context(), options)
		if err != nil {
			return err
		}
		table := cli.Table{Header: []string{"NAME", "ORGANIZATION", "STATUS", "AGE", "PLAN"}, Empty: ifNone}
		inherited := p.plansOfOrganizations(command.Context())
		for i := range projects.Items {
			project := &projects.Items[i]
			table.Add(project.Name, project.Spec.OwnerRef.Name, stateOf(project), ageOf(project),
				cmp.Or(project.Labels[tenantplane.PlanLabel], inherited[project.Spec.OwnerRef.Name], "-"))
		}
		return output.print(command, projects, table)
	}
	command.Flags().StringVarP(&options.LabelSelector, "selector", "l", "", "A label selector.")
	command.Flags().BoolVar(&showsDeleted, "deleted", false, "List the projects and organizations that can be brought back.")
	command.MarkFlagsMutuallyExclusive("deleted", "selector")
	return command
}

// plansOfOrganizations leaves out those that the user may not read. A sketch of a project has its plan in its labels.
func (p *plugin) plansOfOrganizations(ctx context.Context) map[string]string {
	plans := map[string]string{}
	if all, err := p.server.Organizations.List(ctx, metav1.ListOptions{LabelSelector: tenantplane.PlanLabel}); err == nil {
		for i := range all.Items {
			plans[all.Items[i].Name] = all.Items[i].Labels[tenantplane.PlanLabel]
		}
		return plans
	}
	if memberships, err := p.server.Memberships.List(ctx, metav1.ListOptions{}); err == nil {
		for _, membership := range memberships.Items {
			if membership.Project == "" {
				plans[membership.Organization] = membership.Plan
			}
		}
	}
	return plans
}

func stateOf(project *resourcemanager.Project) string {
	if len(project.Status.Conditions) == 0 && project.Status.State != "" {
		return project.Status.State // It is from sketchOf.
	}
	return tenants.FromProject(project).Phase.State(len(project.Status.Suspensions) > 0)
}

// listProjects lists those of the current organization, or all. A user who may not do that gets their own.
func (p *plugin) listProjects(ctx context.Context, options metav1.ListOptions) (_ *resourcemanager.ProjectList, ifNone string, _ error) {
	client := p.parent()
	projects, refusal := client.Projects.List(ctx, options)
	if !apierrors.IsForbidden(refusal) {
		return projects, fmt.Sprintf("No projects in %s.", client.Scope), refusal
	}
	projects, err := p.ownProjects(ctx, options)
	if apierrors.IsForbidden(err) {
		// The user has not signed in.
		return nil, "", withOrganizationHint(refusal, client.Scope)
	}
	if err != nil {
		return nil, "", err
	}
	if p.organization != "" {
		projects.Items = slices.DeleteFunc(projects.Items, func(project resourcemanager.Project) bool { return project.Spec.OwnerRef.Name != p.organization })
	}
	return projects, "You have no projects.", nil
}

// ownProjects returns those in which the user has a role, and all those of the organizations in which they have one.
func (p *plugin) ownProjects(ctx context.Context, options metav1.ListOptions) (*resourcemanager.ProjectList, error) {
	selector, err := labels.Parse(options.LabelSelector)
	if err != nil {
		return nil, err
	}
	memberships, err := p.server.Memberships.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	byName := map[string]resourcemanager.Project{}
	for _, membership := range memberships.Items {
		if membership.Project != "" {
			if _, isKnown := byName[membership.Project]; !isKnown {
				if membership.Plan != "" {
					membership.Labels = labels.Merge(membership.Labels, labels.Set{tenantplane.PlanLabel: membership.Plan})
				}
				byName[membership.Project] = sketchOf(membership.Project, membership.Organization, membership.State, membership.ObjectMeta)
			}
			continue
		}
		projects, err := projectsOf(ctx, p.server.In(scope.ForOrganization(membership.Organization)))
		if err != nil {
			return nil, err
		}
		for _, project := range projects {
			byName[project.Name] = project
		}
	}
	own := &resourcemanager.ProjectList{Items: []resourcemanager.Project{}}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		if selector.Matches(labels.Set(byName[name].Labels)) {
			own.Items = append(own.Items, byName[name])
		}
	}
	return own, nil
}

// projectsOf returns what the user can learn of an organization's projects. Only an owner may list the Projects themselves.
func projectsOf(ctx context.Context, organization *clients.Set) (projects []resourcemanager.Project, _ error) {
	listed, err := organization.Projects.List(ctx, metav1.ListOptions{})
	if err == nil {
		return listed.Items, nil
	}
	usages, err := organization.Usages.List(ctx, metav1.ListOptions{})
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	for _, used := range usages.Items {
		projects = append(projects, sketchOf(used.Name, organization.Scope.Name, used.State, used.ObjectMeta))
	}
	return projects, nil
}

// sketchOf stands in for a Project that the user may not read.
func sketchOf(name, organization, state string, told metav1.ObjectMeta) resourcemanager.Project {
	return resourcemanager.Project{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: told.Labels, CreationTimestamp: told.CreationTimestamp},
		Spec:       resourcemanager.ProjectSpec{OwnerRef: resourcemanager.OwnerReference{Kind: string(scope.Organization), Name: organization}},
		Status:     resourcemanager.ProjectStatus{State: state},
	}
}

func (p *plugin) newOrganizations() *cobra.Command {
	command := &cobra.Command{Use: "organizations", Aliases: []string{"orgs"}, Short: "List the organizations in which you have a role or a project", Args: exactArgs(0)}
	output := addListOutput(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		memberships, err := p.server.Memberships.List(command.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		roles, plans, projects := map[string]string{}, map[string]string{}, map[string][]string{}
		for _, membership := range memberships.Items {
			if membership.Project == "" {
				roles[membership.Organization], plans[membership.Organization] = strings.Join(membership.Roles, ","), membership.Plan
			} else {
				projects[membership.Organization] = append(projects[membership.Organization], membership.Project)
			}
		}
		table := cli.Table{Header: []string{"NAME", "ROLES", "OWN PROJECTS", "PLAN"}, Empty: "You are in no organization."}
		for _, name := range sets.List(sets.KeySet(roles).Union(sets.KeySet(projects))) {
			table.Add(name, cmp.Or(roles[name], "-"), cmp.Or(strings.Join(projects[name], ","), "-"), cmp.Or(plans[name], "-"))
		}
		return output.print(command, memberships, table)
	}
	return command
}

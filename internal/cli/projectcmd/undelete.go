package projectcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// deletedTenant is a project or an organization that can be brought back.
type deletedTenant struct {
	tenantplane.DeletedTenant
	scope  scope.Scope
	object runtime.Object
	// in is the context that serves it, as a resource with the name uid.
	in            *clients.Set
	resource, uid string
}

func (d deletedTenant) request(method, subresource string) *rest.Request {
	return d.in.DeletedProjects.GetClient().Verb(method).Resource(d.resource).Name(d.uid).SubResource(subresource)
}

func (p *plugin) deletedOrganizations(ctx context.Context) (found []deletedTenant, _ error) {
	all, err := p.server.DeletedOrganizations.List(ctx, metav1.ListOptions{})
	for i, item := range all.Items {
		if p.organization == "" || item.Tenant == p.organization {
			found = append(found, deletedTenant{
				DeletedTenant: item.DeletedTenant, scope: scope.ForOrganization(item.Tenant), object: &all.Items[i],
				in: p.server, resource: kinds.DeletedOrganizations.Resource, uid: item.Name,
			})
		}
	}
	return found, err
}

// deletedProjects looks in the organization that is known, or else in each in which the user has a role.
func (p *plugin) deletedProjects(ctx context.Context) (found []deletedTenant, _ error) {
	organizations, isChosen := sets.New[string](), p.parent().Scope.Type == scope.Organization
	if isChosen {
		organizations.Insert(p.parent().Scope.Name)
	} else {
		memberships, err := p.server.Memberships.List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for _, membership := range memberships.Items {
			if membership.Project == "" {
				organizations.Insert(membership.Organization)
			}
		}
	}
	for _, organization := range sets.List(organizations) {
		in := p.server.In(scope.ForOrganization(organization))
		all, err := in.DeletedProjects.List(ctx, metav1.ListOptions{})
		if err != nil && (isChosen || !apierrors.IsForbidden(err)) {
			return nil, err
		}
		for i, item := range all.Items {
			found = append(found, deletedTenant{
				DeletedTenant: item.DeletedTenant, scope: scope.ForProject(item.Tenant), object: &all.Items[i],
				in: in, resource: kinds.DeletedProjects.Resource, uid: item.Name,
			})
		}
	}
	return found, nil
}

func byDeletion(a, b deletedTenant) int {
	return cmp.Or(a.DeletedAt.Compare(b.DeletedAt.Time), cmp.Compare(a.Tenant, b.Tenant))
}

// findDeleted returns those that had a name, or a UID, the latest last. With no project's it takes the organization's.
func (p *plugin) findDeleted(ctx context.Context, args []string) (found []deletedTenant, err error) {
	wanted := scope.ForOrganization(p.organization)
	if len(args) == 0 {
		found, err = p.deletedOrganizations(ctx)
	} else {
		wanted = scope.ForProject(args[0])
		found, err = p.deletedProjects(ctx)
		found = slices.DeleteFunc(found, func(d deletedTenant) bool { return d.Tenant != args[0] && d.uid != args[0] })
	}
	if err == nil && len(found) == 0 {
		return nil, fmt.Errorf("no deleted %s of yours is kept%s: `kubectl project list --deleted` shows those that are; one that is still being deleted is not among them",
			wanted, p.whereElse(wanted))
	}
	slices.SortFunc(found, byDeletion)
	return found, err
}

func (p *plugin) whereElse(wanted scope.Scope) string {
	if wanted.IsProject() && p.parent().Scope.Type != scope.Organization {
		return " (to look in an organization that you have no role in, add --organization)"
	}
	return ""
}

func (p *plugin) listDeleted(command *cobra.Command, output listOutput) error {
	all, err := p.deletedOrganizations(command.Context())
	if err != nil {
		return err
	}
	projects, err := p.deletedProjects(command.Context())
	// An organization that has been deleted cannot be asked.
	if err != nil && (p.organization == "" || len(all) == 0) {
		return err
	}
	all = slices.DeleteFunc(append(all, projects...), func(d deletedTenant) bool { return d.Lost != "" })
	slices.SortFunc(all, byDeletion)
	list := &metav1.List{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, Items: []runtime.RawExtension{}}
	table := cli.Table{Header: []string{"KIND", "NAME", "ORGANIZATION", "DELETED", "KEPT UNTIL", "UID"}, Empty: "Nothing of yours can be brought back" + p.whereElse(scope.ForProject("")) + "."}
	for _, d := range all {
		d.object.GetObjectKind().SetGroupVersionKind(tenantplane.SchemeGroupVersion.WithKind("Deleted" + string(d.scope.Type)))
		list.Items = append(list.Items, runtime.RawExtension{Object: d.object})
		table.Add(string(d.scope.Type), d.Tenant, cmp.Or(d.in.Scope.Name, d.Tenant), d.DeletedAt.UTC().Format(time.RFC3339), d.KeptUntil.UTC().Format(time.RFC3339), d.uid)
	}
	return output.print(command, list, table)
}

func (p *plugin) newUndelete() *cobra.Command {
	var asked tenantplane.Restore
	command := &cobra.Command{
		Use: "undelete (NAME | --organization ORG)", Short: "Bring back a deleted project, or a whole organization",
		Long: "Bring back a deleted project, or a whole organization, with its objects, labels, limits, suspensions and members.\n" + staysGone +
			"\nOf several that had one name it takes the latest. Name an earlier project by its UID.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 0 && p.organization == "" {
				return fmt.Errorf("usage: %s", command.UseLine())
			}
			found, err := p.findDeleted(command.Context(), args)
			if err != nil {
				return err
			}
			latest := found[len(found)-1]
			if len(found) > 1 && latest.scope.IsProject() && latest.DeletedAt.Equal(&found[len(found)-2].DeletedAt) {
				return errors.New("two projects of that name were deleted in one second: name one by its UID, which `kubectl project list --deleted` shows")
			}
			if err := latest.request(http.MethodPost, "undelete").Body(&asked).Do(command.Context()).Error(); err != nil {
				return err
			}
			done, err := awaitRestore(command, func(ctx context.Context) (*tenantplane.Restore, error) {
				restore := &tenantplane.Restore{}
				return restore, latest.request(http.MethodGet, "undelete").Do(ctx).Into(restore)
			})
			if err != nil {
				return err
			}
			p.warnOfOwnMembers(command, latest.scope)
			return cmp.Or(printSteps(command, done),
				say(command, "%s is back as it was at %s, with %d objects. %s", latest.scope, latest.DeletedAt.UTC().Format(time.RFC3339), done.Done, staysGone))
		},
	}
	command.Flags().BoolVar(&asked.Spec.Partial, "partial", false, "Bring it back even if some of its objects are refused.")
	return command
}

// warnOfOwnMembers names the people who have a role in a project again. They may have left the organization while it was deleted.
func (p *plugin) warnOfOwnMembers(command *cobra.Command, tenant scope.Scope) {
	members, err := p.server.In(tenant).Members.List(command.Context(), metav1.ListOptions{})
	if err != nil || !tenant.IsProject() {
		return // It is only a reminder. An organization's members could not change meanwhile.
	}
	for _, member := range members.Items {
		isOrganizations := slices.ContainsFunc(member.Grants, func(grant tenantplane.Grant) bool { return grant.Project == "" })
		if !isOrganizations && member.Subject.Kind != rbacv1.ServiceAccountKind {
			warn(command, "%s %q has a role in %s again, and none in its organization. If they have left, run `kubectl project remove-member`.",
				member.Subject.Kind, member.Subject.Name, tenant)
		}
	}
}

// warnOfDeletedProjects is for a command that changes all of an organization's projects.
func warnOfDeletedProjects(command *cobra.Command, organization *clients.Set) {
	deleted, err := organization.DeletedProjects.List(command.Context(), metav1.ListOptions{})
	if err != nil {
		return // The server may keep no history.
	}
	var names []string
	for _, project := range deleted.Items {
		if project.Lost == "" {
			names = append(names, project.Tenant)
		}
	}
	if len(names) > 0 {
		warn(command, "This does not reach the deleted projects %s. If you undelete one, run this again.", strings.Join(names, ", "))
	}
}

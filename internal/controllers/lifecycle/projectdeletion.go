package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"github.com/tenantplane/tenantplane/internal/kube/printable"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// maxNamed is how many blocking objects a condition names.
const maxNamed = 10

// The phases of a deletion. To remove its finalizers, a tenant's controller needs the credentials and settings that it cleans
// up with, and then still its Lease, its account and its roles. The project's owner needs their binding to the end.
const (
	phaseContent = iota
	phaseCredentials
	phaseNamespaces
	phaseGrants
	phases
)

func phaseOf(resource catalog.Resource) int {
	switch resource.GroupResource() {
	case kinds.ClusterRoles, kinds.ClusterRoleBindings:
		return phaseGrants
	case kinds.Namespaces, kinds.CRDs, kinds.Leases, kinds.ServiceAccounts, kinds.Roles, kinds.RoleBindings:
		return phaseNamespaces
	case kinds.Secrets, kinds.ConfigMaps:
		return phaseCredentials
	default:
		return phaseContent
	}
}

func (c *Controllers) runProjectDeletion(ctx context.Context) {
	loop[*resourcemanager.Project]{
		name: "project-deletion", informer: c.Directory.Projects, reconcile: c.deleteProject, ownerOf: ownerOfProject,
		wakeOn: func(ctx context.Context, wake func(string)) {
			c.onProgress(ctx, func(at keys.Location) { wake(at.Segment) })
			wakeAllWhenAPIsChange(ctx, c, c.Directory.Projects, wake)
		},
		needs: func(p *resourcemanager.Project) bool {
			return isDeleting(p) && slices.Contains(p.Finalizers, tenants.ProjectFinalizer)
		},
	}.run(ctx)
}

// deleteProject keeps no state between passes, so it resumes after a crash.
func (c *Controllers) deleteProject(ctx context.Context, cached *resourcemanager.Project) error {
	writer := c.projectWriter(cached)
	s := scope.ForProject(cached.Name)
	d := doomed{scope: s, key: c.Source.Mirror.Root.Collection(kinds.Projects) + cached.Name}
	return writer.cleanUp(ctx, func() (string, error) {
		resources, undiscovered := c.contentsOf(ctx, s)
		for phase := range phases {
			ofPhase := slices.DeleteFunc(slices.Clone(resources), func(r catalog.Resource) bool { return phaseOf(r) != phase })
			if err := c.deleteForATurn(scope.WithScope(ctx, s), d, ofPhase); err != nil {
				return "", err
			}
			blockers, err := c.sweep(scope.WithScope(ctx, s), ofPhase)
			if err := errors.Join(err, undiscovered); err != nil || len(blockers) > 0 {
				if phase < phaseNamespaces {
					// Controllers take a Terminating namespace as their cue to clean up. It keeps its Leases and accounts for now.
					err = cmp.Or(err, c.deleteForATurn(scope.WithScope(ctx, s), d, slices.DeleteFunc(resources, func(r catalog.Resource) bool {
						return r.GroupResource() != kinds.Namespaces
					})))
				}
				return describeWait(blockers), cmp.Or(err, c.howToWait(d, ofPhase))
			}
		}
		// The purge ignores finalizers, so it waits until etcd itself agrees that only unserved kinds are left.
		left, err := c.contentsOf(ctx, s)
		if at := slices.IndexFunc(left, func(r catalog.Resource) bool { return !c.isInBackend(r) }); at >= 0 {
			return describeWait([]string{left[at].GroupResource().String() + " that are stored but not listed"}), cmp.Or(err, errPolling)
		}
		if err != nil {
			return "", err
		}
		if err := c.HeldNames.HoldProject(ctx, tenants.FromProject(cached)); err != nil {
			return "", err
		}
		return "", c.purge(ctx, writer.object)
	})
}

// sweep deletes the objects of one phase, and returns those that are still there.
func (c *Controllers) sweep(ctx context.Context, resources []catalog.Resource) (blockers []string, err error) {
	for _, resource := range resources {
		client := c.Metadata.Resource(resource.GroupVersionResource)
		each := func(visit func(metav1.Object) error) error {
			list := pager.New(func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
				return client.List(ctx, opts)
			})
			return list.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
				object := item.(metav1.Object)
				if resource.GroupResource() == kinds.CRDs && object.GetAnnotations()[scope.ProjectAnnotation] == "" {
					return nil // A project is shown the platform's too.
				}
				return visit(object)
			})
		}
		failure := each(func(object metav1.Object) error {
			if isDeleting(object) {
				return nil
			}
			return ignore(apierrors.IsNotFound, client.Namespace(object.GetNamespace()).Delete(ctx, object.GetName(), deleteExactly(object)))
		})
		if failure == nil {
			failure = each(func(object metav1.Object) error {
				blockers = append(blockers, describeBlocker(resource.GroupResource().String(), object))
				return nil
			})
		}
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("cannot delete %s: %w", resource.GroupResource(), failure))
		}
	}
	return blockers, err
}

func describeBlocker(resource string, object metav1.Object) string {
	description := resource + " " + printable.Line(path.Join(object.GetNamespace(), object.GetName()))
	if finalizers := object.GetFinalizers(); len(finalizers) > 0 {
		description += " (finalizers: " + strings.Join(finalizers, ", ") + ")"
	}
	return description
}

func describeWait(blockers []string) string {
	switch {
	case len(blockers) == 0:
		return ""
	case len(blockers) > maxNamed:
		return fmt.Sprintf("%s; and %d more", describeWait(blockers[:maxNamed]), len(blockers)-maxNamed)
	default:
		return "waiting for " + strings.Join(blockers, "; ")
	}
}

// holdsContent reports whether a project still has objects of the first two phases. Its namespaces must then stay as they are.
func (c *Controllers) holdsContent(ctx context.Context, resources []catalog.Resource) bool {
	resources = slices.DeleteFunc(slices.Clone(resources), func(r catalog.Resource) bool { return phaseOf(r) >= phaseNamespaces })
	// contentsOf has left out the stored kinds that are empty.
	return slices.ContainsFunc(resources, func(r catalog.Resource) bool { return !c.isInBackend(r) }) ||
		slices.ContainsFunc(resources, func(r catalog.Resource) bool {
			list, err := c.Metadata.Resource(r.GroupVersionResource).List(ctx, metav1.ListOptions{Limit: 1})
			return err != nil || len(list.Items) > 0
		})
}

package deletion

import (
	"cmp"
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// The phases of a deletion. To remove its finalizers, a tenant's controller needs the credentials and settings that it cleans
// up with, and then still its Lease, its account and its roles. The project's owner needs their binding nearly to the end,
// and a provider its Enrollment for as long as anything may have its finalizer.
const (
	phaseContent = iota
	phaseCredentials
	phaseNamespaces
	phaseGrants
	phaseEnrollments
	phases
)

func phaseOf(resource resources.Resource) int {
	switch resource.GroupResource() {
	case kinds.Enrollments:
		return phaseEnrollments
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

// EmptyProject runs one pass of a project's deletion. It keeps no state between passes, so it resumes after a crash.
// Once its outcome is nil, only objects of kinds that are not served can be left.
func (e Emptier) EmptyProject(ctx context.Context, name string) (left []string, outcome error) {
	project := Holder{Scope: scope.ForProject(name), Key: e.Source.Mirror.Root.Collection(kinds.Projects) + name}
	held, undiscovered := e.Held(ctx, project.Scope)
	for phase := range phases {
		left, outcome = e.Empty(ctx, project, slices.DeleteFunc(slices.Clone(held), func(r resources.Resource) bool { return phaseOf(r) != phase }))
		switch {
		case errors.Is(outcome, controllers.ErrUnfinished):
			return nil, outcome
		case outcome == nil && undiscovered == nil:
			continue
		case phase < phaseNamespaces:
			// Controllers take a Terminating namespace as their cue to clean up. It keeps its Leases and accounts for now.
			namespaces := slices.DeleteFunc(held, func(r resources.Resource) bool { return r.GroupResource() != kinds.Namespaces })
			if _, err := e.Empty(ctx, project, namespaces); errors.Is(err, controllers.ErrUnfinished) {
				return nil, err
			}
		}
		if controllers.IsWaiting(outcome) {
			return left, cmp.Or(undiscovered, outcome)
		}
		return left, errors.Join(outcome, undiscovered)
	}
	// The purge that follows ignores finalizers, so etcd itself must agree.
	held, err := e.Held(ctx, project.Scope)
	if len(held) > 0 && held[0].Origin != resources.Backend {
		return []string{held[0].GroupResource().String() + " that are stored but not listed"}, cmp.Or(err, controllers.ErrPolling)
	}
	return nil, err
}

// holdsContent reports whether a project still has objects of the first two phases. Its namespaces must then stay as they are.
func (e Emptier) holdsContent(ctx context.Context, held []resources.Resource) bool {
	return slices.ContainsFunc(held, func(r resources.Resource) bool {
		if phaseOf(r) >= phaseNamespaces || r.Origin != resources.Backend {
			return phaseOf(r) < phaseNamespaces // Held has left out the stored kinds that are empty.
		}
		list, err := e.Client.Resource(r.GroupVersionResource).List(ctx, metav1.ListOptions{Limit: 1})
		return err != nil || len(list.Items) > 0
	})
}

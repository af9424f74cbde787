package transfer

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// A member is any subject of a binding but the project's own service accounts. Unless it is asked to, an import
// neither adds a member nor removes one: the archive may be older than a removal, or from another customer.

func isBinding(resource schema.GroupResource) bool {
	return resource == kinds.RoleBindings || resource == kinds.ClusterRoleBindings
}

// isOwnAccount takes a subject in a project. Any other slash is in the name of an account of the platform's.
func isOwnAccount(subject any, project string) bool {
	fields, _ := subject.(map[string]any)
	name, _ := fields["name"].(string)
	namespace, _ := fields["namespace"].(string)
	name = strings.Replace(name, ":"+project+"/", ":", 1)
	switch {
	case project == "", strings.Contains(name+namespace, "/"):
		return false
	case fields["kind"] == rbacv1.UserKind:
		return strings.HasPrefix(name, serviceaccount.ServiceAccountUsernamePrefix)
	case fields["kind"] == rbacv1.GroupKind:
		return name == serviceaccount.AllServiceAccountsGroup || strings.HasPrefix(name, serviceaccount.ServiceAccountGroupPrefix)
	default:
		return true
	}
}

// takeMembersOut returns those that it has taken out of a portable object.
func (i *Import) takeMembersOut(at id, object *unstructured.Unstructured) (members []any) {
	if i.options.WithMembers || !isBinding(at.resource) || len(subjectsOf(object)) == 0 {
		return nil
	}
	project, accounts := "", []any{}
	if i.to.Scope.IsProject() {
		project = i.to.Scope.Name
	}
	for _, subject := range subjectsOf(object) {
		if isOwnAccount(subject, project) {
			accounts = append(accounts, subject)
		} else {
			members = append(members, subject)
		}
	}
	object.Object["subjects"] = accounts
	return members
}

// keepMembers gives a binding that is to be overwritten the members that it has now.
func (i *Import) keepMembers(at id, wanted, current *unstructured.Unstructured) {
	if !isBinding(at.resource) {
		return
	}
	i.takeMembersOut(at, wanted)
	if members := i.takeMembersOut(at, current.DeepCopy()); len(members) > 0 {
		wanted.Object["subjects"] = append(subjectsOf(wanted), members...)
	}
}

// noteMembers says who is left out of which binding, apart from those whom the target has there already.
func (c *check) noteMembers(ctx context.Context, targetExists bool) {
	bindingsOf := map[string][]string{}
	for binding, members := range c.leftOut {
		lacking := sets.New(subjectNames(members)...)
		if targetExists {
			if current, err := c.to.get(ctx, *binding.kind, binding.id); err == nil {
				lacking.Delete(subjectNames(subjectsOf(current))...)
			}
		}
		for member := range lacking {
			bindingsOf[member] = append(bindingsOf[member], path.Join(binding.namespace, binding.name))
		}
	}
	for _, member := range slices.Sorted(maps.Keys(bindingsOf)) {
		bindings := strings.Join(slices.Sorted(slices.Values(bindingsOf[member])), ", ")
		c.Notes.AddEvery("%s is left out of the binding %s in %s: add --with-members to bring members", member, bindings, c.to.Scope)
	}
}

func subjectName(kind, name any) string { return fmt.Sprintf("%s %q", kind, name) }

func subjectNames(subjects []any) (names []string) {
	for _, subject := range subjects {
		fields, _ := subject.(map[string]any)
		names = append(names, subjectName(fields["kind"], fields["name"]))
	}
	return names
}

// Subjects returns everybody whom the snapshot's bindings name, each as a kind and a quoted name.
func (s *Snapshot) Subjects() (sets.Set[string], error) {
	named := sets.New[string]()
	for _, e := range s.entries {
		if !isBinding(e.resource) {
			continue
		}
		binding, _, err := s.load(e)
		if err != nil {
			return nil, err
		}
		named.Insert(subjectNames(subjectsOf(binding))...)
	}
	return named, nil
}

// Strangers returns the members of the target, apart from the caller, who have no role in a snapshot.
func Strangers(ctx context.Context, source *Snapshot, target Client) ([]string, error) {
	known, err := source.Subjects()
	if err != nil {
		return nil, err
	}
	bindings, project := []Kind{{Resource: kinds.RoleBindings.String(), Version: "v1", Kind: "RoleBinding"}}, ""
	if target.Scope.IsProject() {
		bindings, project = append(bindings, Kind{Resource: kinds.ClusterRoleBindings.String(), Version: "v1", Kind: "ClusterRoleBinding"}), target.Scope.Name
	}
	present := sets.New[string]()
	for _, kind := range bindings {
		_, err := target.each(ctx, listingOf(kind, target.Scope, ""), func(binding *unstructured.Unstructured) error {
			members := slices.DeleteFunc(subjectsOf(binding), func(subject any) bool { return isOwnAccount(subject, project) })
			present.Insert(subjectNames(members)...)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return sets.List(present.Difference(known).Delete(subjectName(rbacv1.UserKind, target.whoAmI(ctx).Username))), nil
}

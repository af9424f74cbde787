package activity

import (
	"cmp"
	"context"
	"strings"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kubernetes/pkg/apis/rbac"

	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/history/whose"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

var _ objects.Journal = &Diary{}

// Covers is true for what has a history.
func (*Diary) Covers(at keys.Location) bool {
	_, hasHistory := whose.HolderOf(at)
	return hasHistory
}

// Wrote notes a change. If its tenant is in doubt it notes nothing, and the recorder gives the change an entry with no actor.
func (d *Diary) Wrote(ctx context.Context, w objects.Write) {
	tenant, err := d.tenantOf(ctx, w)
	if err != nil {
		return
	}
	if wrote, isAsked := ctx.Value(wroteKey{}).(*atomic.Bool); isAsked {
		wrote.Store(true)
	}
	e := database.Entry{
		Tenant: tenant, Revision: w.Revision, LastRevision: w.Revision, Verb: verbOf(w),
		Resource: w.At.Resource.String(), Namespace: w.At.Namespace, Name: w.At.Name,
		Details: database.Details{Subresource: request.Info(ctx).Subresource, Grant: grantChangeOf(w)},
	}
	isServers := request.From(ctx) == nil || tenants.IsServer(request.Caller(ctx))
	switch e.Verb {
	case Update:
		e.Details.Paths = changedPaths(w.Old, w.New)
		if isServers && len(e.Details.Paths) == 0 {
			byKind.summarize(&e) // A migration rewrites every object, and changes none.
		}
	case Delete:
		e.Deleted = w.Old.(metav1.Object).GetUID()
		if isServers {
			e.Details.Cause = d.causeOf(ctx, w, tenant)
		}
	}
	d.Note(ctx, e)
}

func (d *Diary) tenantOf(ctx context.Context, w objects.Write) (database.Tenant, error) {
	holder, _ := whose.HolderOf(w.At)
	if whose.IsTenant(w.At) {
		return d.OfObject(holder, cmp.Or(w.New, w.Old).(metav1.Object)), nil
	}
	if tenant := request.Tenant(ctx); tenant != nil && tenant.Scope == holder {
		return d.Of(tenant), nil
	}
	return d.At(ctx, holder, w.Revision)
}

func isDeleting(object runtime.Object) bool {
	return object != nil && object.(metav1.Object).GetDeletionTimestamp() != nil
}

func verbOf(w objects.Write) string {
	switch {
	case w.Old == nil:
		return Create
	case w.New == nil && w.WasDeleting:
		return Remove
	case w.New == nil, isDeleting(w.New) && !w.WasDeleting:
		return Delete
	default:
		return Update
	}
}

// causeOf works out why the server has deleted an object, from the largest thing around it that is going.
func (d *Diary) causeOf(ctx context.Context, w objects.Write, tenant database.Tenant) database.Cause {
	root, in := d.Source.Mirror.Root, w.At.Scope()
	var holders []keys.Location
	for _, s := range []scope.Scope{tenant.Scope(), scope.ForOrganization(tenant.OrganizationName)} {
		holders = append(holders, root.Parse(whose.KeyOf(root, s)))
	}
	if w.At.Namespace != "" {
		holders = append(holders, keys.Location{Resource: kinds.Namespaces, Segment: w.At.Segment, Name: w.At.Namespace})
	}
	if kinds.IsExtension(w.At.Resource) && in.IsProject() {
		holders = append(holders, w.At.Definition())
	}
	for _, at := range holders {
		record := d.Source.Mirror.Get(root.Key(at))
		if record == nil || record.Key == root.Key(w.At) || !objects.MayBeOwnedOrDeleting(record) {
			continue
		}
		if holder, err := d.Source.Metadata(ctx, record); err == nil && holder.DeletionTimestamp != nil {
			return database.Cause{Kind: kindsOfHolders[at.Resource], Name: at.Name, UID: holder.UID}
		}
	}
	if owners := w.Old.(metav1.Object).GetOwnerReferences(); len(owners) > 0 {
		return database.Cause{Kind: owners[0].Kind, Name: owners[0].Name, UID: owners[0].UID}
	}
	return database.Cause{}
}

var kindsOfHolders = map[schema.GroupResource]string{
	kinds.Projects: "Project", kinds.Organizations: "Organization", kinds.Namespaces: "Namespace", kinds.CRDs: "CustomResourceDefinition",
}

// grantChangeOf returns nil unless somebody has gained or lost a role.
func grantChangeOf(w objects.Write) *tenantplane.GrantChange {
	oldRole, before := membersOf(w.Old)
	newRole, after := membersOf(w.New)
	if before.Equal(after) {
		return nil
	}
	return &tenantplane.GrantChange{
		Role:  database.Text(cmp.Or(newRole, oldRole)),
		Added: shortened(after.Difference(before).UnsortedList()), Removed: shortened(before.Difference(after).UnsortedList()),
	}
}

func membersOf(object runtime.Object) (role string, members sets.Set[string]) {
	var subjects []rbac.Subject
	switch binding := object.(type) {
	case *rbac.RoleBinding:
		role, subjects = binding.RoleRef.Name, binding.Subjects
	case *rbac.ClusterRoleBinding:
		role, subjects = binding.RoleRef.Name, binding.Subjects
	default:
		return "", nil
	}
	members = sets.New[string]()
	for _, subject := range subjects {
		members.Insert(subject.Kind + " " + strings.TrimPrefix(subject.Namespace+"/", "/") + subject.Name)
	}
	return role, members
}

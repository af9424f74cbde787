package recorder

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/history/activity"
	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/history/sealing"
	"github.com/tenantplane/tenantplane/internal/history/whose"
	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// describer makes rows of one batch. It decodes no object that a tenant can make large.
type describer struct {
	whose.Finder
	db      *database.DB
	sealer  sealing.Sealer
	tenants map[*mirror.Record]database.Tenant
}

// describe fails only for a reason that may pass. What can never be recorded is counted and left out, and whoever rebuilds across it is refused.
func (r *Recorder) describe(ctx context.Context, changes []heard) (rows []database.Change, _ error) {
	d := describer{Finder: r.Finder, db: r.DB, sealer: sealing.Sealer{Source: r.Source}, tenants: map[*mirror.Record]database.Tenant{}}
	for _, h := range changes {
		at := r.Source.Mirror.Root.Parse(h.Key())
		row := database.Change{Revision: h.Revision, Key: h.Key(), Earliest: h.earliest, Time: h.time, IsDeletion: h.New == nil}
		err := d.findTenant(ctx, &row, at, h)
		if err == nil && row.Tenant.UID != "" {
			row.IsQuiet = h.tenant == nil || !whose.IsTenant(at) && d.isUndoneRefill(ctx, h)
			err = d.keepOldValue(ctx, &row, at, h)
			rows = append(rows, row)
		}
		switch {
		case mayPass(err):
			return nil, err
		case err != nil:
			metrics.HistoryLosses.WithLabelValues("value").Inc()
			klog.FromContext(ctx).Error(err, "Cannot record an old value", "object", at)
		}
	}
	return rows, nil
}

func mayPass(err error) bool {
	return errors.Is(err, objects.ErrMayPass) || errors.Is(err, database.ErrAway) || err != nil && etcdclient.IsAway(err)
}

// findTenant finds none for a key that an earlier tenant has left behind, or for a suspension with no owner.
func (d *describer) findTenant(ctx context.Context, row *database.Change, at keys.Location, h heard) (err error) {
	holder, hasHolder := whose.HolderOf(at)
	switch known, isKnown := d.tenants[h.tenant]; {
	case !hasHolder:
		row.Tenant, err = d.projectOfSuspension(ctx, cmp.Or(h.New, h.Old))
		return err
	case h.tenant == nil, d.isLeftOver(ctx, h):
		return nil
	case isKnown:
		row.Tenant = known
	default:
		row.Tenant, err = d.OfRecord(ctx, holder, h.tenant)
		if err != nil {
			return err
		}
		d.tenants[h.tenant] = row.Tenant
	}
	if whose.IsTenant(at) {
		row.Event, err = d.eventOf(ctx, row.Tenant, h.Change)
	}
	return err
}

// isLeftOver is true for a key that a new tenant's set-up clears away. The order of keys alone would not tell, since a move changes it.
func (d *describer) isLeftOver(ctx context.Context, h heard) bool {
	if h.New != nil || h.Old.Revision >= h.tenant.Created {
		return false
	}
	tenant, err := d.Source.Metadata(ctx, h.tenant)
	return err != nil || !tenants.IsRecorded(tenant)
}

// isUndoneRefill is true for a deletion by which a failed undelete is taken back. History has those values already,
// and second copies would push the first ones out.
func (d *describer) isUndoneRefill(ctx context.Context, h heard) bool {
	if h.New != nil || !objects.MayContain(h.tenant, []byte(tenants.RefillingAnnotation)) {
		return false
	}
	tenant, err := mirror.Share(h.tenant, tenants.RefillingAnnotation, func() (*metav1.ObjectMeta, error) { return d.Source.Metadata(ctx, h.tenant) })
	return err == nil && tenant.Annotations[tenants.RefillingAnnotation] == string(tenant.UID)
}

// projectOfSuspension goes by its owner, since it is deleted after its project.
func (d *describer) projectOfSuspension(ctx context.Context, record *mirror.Record) (database.Tenant, error) {
	suspension, err := d.Source.Metadata(ctx, record)
	if err != nil {
		return database.Tenant{}, err
	}
	at := slices.IndexFunc(suspension.OwnerReferences, func(r metav1.OwnerReference) bool { return r.Kind == string(scope.Project) })
	if at < 0 {
		return database.Tenant{}, nil
	}
	owner := suspension.OwnerReferences[at]
	if project := d.Directory.Cached(scope.ForProject(owner.Name)); project != nil && project.UID == owner.UID {
		return d.Of(project), nil
	}
	for _, tenant := range d.tenants {
		if tenant.UID == owner.UID {
			return tenant, nil
		}
	}
	account, err := d.db.Account(ctx, owner.UID)
	return account.Tenant, err
}

func (d *describer) eventOf(ctx context.Context, tenant database.Tenant, change mirror.Change) (database.Event, error) {
	if change.Old == nil || change.New == nil || !objects.MayContain(change.New, []byte(`"deletionTimestamp"`)) {
		return database.Event{IsCreated: change.Old == nil, IsDeleted: change.New == nil}, nil
	}
	before, beforeErr := d.Source.Metadata(ctx, change.Old)
	after, afterErr := d.Source.Metadata(ctx, change.New)
	// One that was never set up has nothing to bring back. It may be a failed attempt to bring back one that was.
	if err := cmp.Or(beforeErr, afterErr); err != nil || before.DeletionTimestamp != nil || after.DeletionTimestamp == nil || !tenants.IsRecorded(before) {
		return database.Event{}, err
	}
	terms := &database.Terms{Labels: before.Labels, Annotations: before.Annotations}
	maps.DeleteFunc(terms.Annotations, func(key, _ string) bool { return !strings.HasPrefix(key, tenants.ReservedPrefix) })
	if !tenant.IsProject() {
		return database.Event{Ending: terms}, nil
	}
	var err error
	terms.OrganizationLabels, err = d.labelsOfOrganization(ctx, tenant, change.Revision)
	return database.Event{Ending: terms}, err
}

// labelsOfOrganization asks etcd about one that has gone since. Without them, the project's history is kept as the flags say.
func (d *describer) labelsOfOrganization(ctx context.Context, project database.Tenant, revision int64) (map[string]string, error) {
	organization := scope.ForOrganization(project.OrganizationName)
	if cached := d.Directory.Cached(organization); cached != nil && cached.UID == project.Organization {
		return cached.Labels, nil
	}
	record, _, err := d.Source.Mirror.GetFromEtcd(ctx, whose.KeyOf(d.Source.Mirror.Root, organization), revision)
	if record != nil {
		if object, unreadable := d.Source.Metadata(ctx, record); unreadable == nil {
			return object.Labels, nil
		}
	}
	if mayPass(err) {
		return nil, err
	}
	return nil, nil
}

func (d *describer) keepOldValue(ctx context.Context, row *database.Change, at keys.Location, h heard) error {
	if h.Old == nil {
		return nil
	}
	row.OldRevision = h.Old.Revision
	if row.IsQuiet && h.tenant != nil {
		return nil
	}
	old, err := d.Source.Mirror.WithValue(ctx, h.Old, h.Revision-1)
	if err != nil {
		return err
	}
	stored := old.Value()
	return d.sealer.Keep(ctx, row, at, stored)
}

// unclaimedOf returns the entry that a change gets if no replica has noted it.
func unclaimedOf(root keys.Root, c database.Change) database.Unclaimed {
	at := root.Parse(c.Key)
	e := database.Entry{
		Tenant: c.Tenant, Time: c.Time, LastTime: c.Time, Count: 1, Revision: c.Revision, LastRevision: c.Revision, Verb: activity.Update,
		Resource: database.Text(at.Resource.String()), Namespace: database.Text(at.Namespace), Name: database.Text(at.Name),
	}
	if c.OldRevision == 0 {
		e.Verb = activity.Create
	} else if c.IsDeletion || c.Event.Ending != nil {
		e.Verb = activity.Delete
	}
	return database.Unclaimed{Key: c.Key, Entry: e}
}

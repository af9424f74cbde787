// Package past rebuilds a tenant as it was: the present, with every later change undone.
package past

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"net/http"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/history/whose"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/internal/tenants"
)

// Past needs all of its fields.
type Past struct {
	whose.Finder
	DB    *database.DB
	Usage *usage.Ledger
	// Sync returns etcd's revision at the call, once the database has every change up to it.
	Sync func(context.Context) (int64, error)
	// Decode reads a decrypted value of any kind.
	Decode func(schema.GroupResource, []byte) (*unstructured.Unstructured, error)
}

// Moment is what a tenant held at one revision.
type Moment struct {
	Tenant   database.Tenant
	Revision int64
	// Own is its Project or its Organization, and Versions are its objects, by key.
	Own      *Version
	Versions map[string]*Version
	// Newer are the objects that it held at PresentRevision, and not then.
	Newer           []*mirror.Record
	PresentRevision int64
	// IsOfDeleted is true if it is from just before the tenant's deletion.
	IsOfDeleted bool
}

// Version is one object as it was. It holds no value of its own.
type Version struct {
	Key string
	// Revision is the one that wrote it. ReplacedAt is that of the next change, or zero if there has been none.
	Revision, ReplacedAt int64
	// IsLost is true if its value has been erased.
	IsLost bool

	unchanged *mirror.Record
}

// present is a project's records. Each kind is read at some revision between the two.
type present struct {
	records     map[string]*mirror.Record
	first, last int64
}

// At rebuilds a project that exists, at a moment that a user has named.
func (p Past) At(ctx context.Context, project database.Tenant, at string) (*Moment, error) {
	now, err := p.presentOf(ctx, project)
	if err != nil {
		return nil, err
	}
	if _, err := p.Sync(ctx); err != nil {
		return nil, err
	}
	revision, err := p.revisionAt(ctx, project, at, now.first)
	if err != nil {
		return nil, err
	}
	m, err := p.rebuild(ctx, project, revision, now)
	if err != nil {
		return nil, err
	}
	// With --prune, a moment at which it was empty for that reason would delete everything.
	notServed := apistatus.Errorf(http.StatusGone, "%s did not exist at that moment, or was being set up or deleted", project.Scope())
	if m.Own == nil {
		return nil, notServed
	}
	own, err := p.Object(ctx, m, m.Own)
	if err == nil && (!tenants.IsRecorded(own) || own.GetDeletionTimestamp() != nil) {
		return nil, notServed
	}
	return m, err
}

// BeforeDeletion rebuilds a tenant that has been deleted, as it was just before that began.
func (p Past) BeforeDeletion(ctx context.Context, account database.Account) (*Moment, error) {
	m, err := p.rebuild(ctx, account.Tenant, account.Ending.Revision-1, present{first: account.DeletedRevision, last: account.DeletedRevision})
	if err == nil && m.Own == nil {
		return nil, errIncomplete
	}
	return m, err
}

func (p Past) presentOf(ctx context.Context, project database.Tenant) (present, error) {
	copied, in := p.Source.Mirror, project.Scope()
	if _, err := copied.CatchUp(ctx); err != nil {
		return present{}, err
	}
	now := present{records: map[string]*mirror.Record{}, first: copied.Revision()}
	held := p.Usage.Of(in)
	maps.DeleteFunc(held, func(resource schema.GroupResource, _ usage.Amount) bool { return whose.IsLeftOut(resource) })
	for _, prefix := range copied.Root.PrefixesOf(in, maps.Keys(held), "") {
		request.Yield(ctx)
		records, _ := copied.List(mirror.Prefix(prefix))
		for _, record := range records {
			now.records[record.Key] = record
		}
	}
	own := copied.Get(whose.KeyOf(copied.Root, in))
	now.last = copied.Revision()
	if holder, err := p.OfRecord(ctx, in, own); err != nil || holder.UID != project.UID {
		return present{}, apistatus.Errorf(http.StatusNotFound, "%s has been deleted", in)
	}
	now.records[own.Key] = own
	return now, nil
}

// errIncomplete is the last defence, for a gap that nobody has noticed.
var errIncomplete = outOfReach("history has a gap: some changes since that moment are not recorded")

func (p Past) rebuild(ctx context.Context, tenant database.Tenant, revision int64, now present) (*Moment, error) {
	root := p.Source.Mirror.Root
	u := undoing{revision: revision, versions: map[string]*Version{}, latest: map[string]latest{}}
	var incomplete error
	for change, err := range p.DB.Changes(ctx, tenant.UID, revision, now.last) {
		if err != nil {
			return nil, err
		}
		if _, isHeld := whose.HolderOf(root.Parse(change.Key)); isHeld {
			incomplete = cmp.Or(incomplete, u.undo(change))
		}
	}
	newer, err := u.finish(now)
	// Only now, since old values may have been let go meanwhile.
	account, accountErr := p.DB.Account(ctx, tenant.UID)
	gaps, gapsErr := p.DB.Gaps(ctx)
	upTo := now.last
	if now.records != nil {
		upTo = math.MaxInt64 // The present depends on everything since.
	}
	if err := cmp.Or(accountErr, gapsErr, CheckReach(account, gaps, revision, upTo), incomplete, err); err != nil {
		return nil, err
	}
	own := whose.KeyOf(root, tenant.Scope())
	m := &Moment{Tenant: tenant, Revision: revision, Own: u.versions[own], Versions: u.versions, Newer: newer, PresentRevision: now.last, IsOfDeleted: now.records == nil}
	delete(m.Versions, own)
	return m, nil
}

// ErrLost means that an old value is no longer kept.
var ErrLost = outOfReach("its old value has been erased, or has expired")

// Object returns a version as a client would have read it, in the version of the API that it was stored in.
func (p Past) Object(ctx context.Context, m *Moment, v *Version) (*unstructured.Unstructured, error) {
	if v.unchanged != nil {
		return p.Read(ctx, v.unchanged, m.PresentRevision)
	}
	return p.Replaced(ctx, m.Tenant, database.Change{Key: v.Key, Revision: v.ReplacedAt, OldRevision: v.Revision})
}

// Replaced returns the object that a change replaced.
func (p Past) Replaced(ctx context.Context, tenant database.Tenant, change database.Change) (*unstructured.Unstructured, error) {
	stored, err := p.DB.OldValue(ctx, tenant.UID, change.Key, change.Revision)
	if stored == nil {
		return nil, cmp.Or(err, ErrLost)
	}
	return p.decode(ctx, change.Key, change.OldRevision, stored)
}

// Read takes a record that was current at a revision.
func (p Past) Read(ctx context.Context, record *mirror.Record, revision int64) (*unstructured.Unstructured, error) {
	record, err := p.Source.Mirror.WithValue(ctx, record, revision)
	if err != nil {
		return nil, err
	}
	stored := record.Value()
	return p.decode(ctx, record.Key, record.Revision, stored)
}

func (p Past) decode(ctx context.Context, key string, revision int64, stored []byte) (*unstructured.Unstructured, error) {
	at := p.Source.Mirror.Root.Parse(key)
	plain, _, err := p.Source.TransformerOf(at.Resource).TransformFromStorage(ctx, stored, value.DefaultContext(key))
	if err != nil {
		return nil, fmt.Errorf("%s cannot be decrypted: %s", at, err.Error())
	}
	request.Yield(ctx)
	heap := objects.HeapPerOpaqueByte * int64(len(plain))
	if err := request.Hold(ctx, heap); err != nil {
		return nil, err
	}
	defer request.Budget(ctx).Release(heap)
	object, err := p.Decode(at.Resource, plain)
	if err != nil {
		return nil, fmt.Errorf("%s cannot be read: %s", at, err.Error())
	}
	object.SetResourceVersion(strconv.FormatInt(revision, 10))
	objects.AsInItsProject(object, at)
	return object, nil
}

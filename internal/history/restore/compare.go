package restore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/history/past"
	"github.com/tenantplane/tenantplane/internal/history/whose"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// comparison says what it would take, just now, to put one object back. It is made for the plan, and again for the write.
type comparison struct {
	// action is empty if the object is as it was.
	action tenantplane.RestoreAction
	// wanted is what to store, and present is nil if there is none.
	wanted, present *unstructured.Unstructured
	// ownerIsGone is set if wanted must not be stored yet.
	ownerIsGone error
	// isRevoked is true for a grant that must not come back with its tenant.
	isRevoked bool
}

func (p *plan) compare(ctx context.Context, s *step) (c comparison, err error) {
	c.wanted, err = p.Object(ctx, p.moment, s.version)
	if err == nil && p.moment.IsOfDeleted && whose.GivesAccess(s.at.Resource) {
		c.wanted, c.isRevoked, err = p.lastGrant(ctx, s)
	}
	if err != nil {
		return c, err
	}
	revision := p.Source.Mirror.Revision()
	record := p.Source.Mirror.Get(s.key)
	if record != nil {
		c.present, err = p.Read(ctx, record, revision)
	}
	switch {
	case err != nil:
		return c, err
	case c.wanted.GetDeletionTimestamp() != nil:
		c.action = tenantplane.ActionSkip
		return c, nil
	case c.present == nil || c.present.GetDeletionTimestamp() != nil:
		c.action = tenantplane.ActionCreate
	case c.present.GetUID() != c.wanted.GetUID() && p.replaces(s.at, record):
		c.action = tenantplane.ActionReplace
	default:
		c.action = tenantplane.ActionUpdate
	}
	if err := p.keepPlatformsStatus(ctx, s, c); err != nil {
		return c, err
	}
	c.ownerIsGone = p.pointAtOwners(ctx, s, c.wanted)
	c.wanted.SetResourceVersion("")
	if c.action == tenantplane.ActionUpdate {
		if protection := c.present.GetAnnotations()[tenants.ProtectAnnotation]; protection == "true" {
			// It is there to catch mistakes, and a restore may be one.
			c.wanted.SetAnnotations(labels.Merge(c.wanted.GetAnnotations(), labels.Set{tenants.ProtectAnnotation: protection}))
		}
		c.wanted.SetUID(c.present.GetUID())
		c.wanted.SetCreationTimestamp(c.present.GetCreationTimestamp())
		c.wanted.SetGeneration(c.present.GetGeneration())
		c.wanted.SetResourceVersion(c.present.GetResourceVersion())
		if isSame(s.at, c.wanted, c.present) {
			c.action = ""
		}
	}
	return c, nil
}

// replaces reports whether a newer object that has taken an old one's name is deleted. Otherwise it is updated, and keeps its own UID.
func (p *plan) replaces(at keys.Location, newer *mirror.Record) bool {
	holdsOthers := at.Resource == kinds.Namespaces || at.Resource == kinds.CRDs
	if s := p.byKey[newer.Key]; s != nil && s.keepsNewer {
		return false
	}
	return p.spec.Prune && newer.Created <= p.spec.PruneUpTo && past.Selects(p.spec.Selection, at) && !holdsOthers && (p.spec.Access || !whose.GivesAccess(at.Resource))
}

// isSame passes over what the server keeps up itself in its own kinds.
func isSame(at keys.Location, a, b *unstructured.Unstructured) bool {
	if kinds.IsExtension(at.Resource) {
		return equality.Semantic.DeepEqual(a.Object, b.Object)
	}
	x, y := maps.Clone(a.Object), maps.Clone(b.Object)
	delete(x, "status")
	delete(y, "status")
	return equality.Semantic.DeepEqual(x, y)
}

func (p *plan) served(ctx context.Context, at keys.Location) resources.Set {
	return request.ResourcesIn(ctx, p.Resolver, at.Scope())
}

// keepPlatformsStatus keeps a tenant from choosing, among the statuses that the platform has written, one that suits it.
// Whoever may not write a status gets the last one that the object had.
func (p *plan) keepPlatformsStatus(ctx context.Context, s *step, c comparison) error {
	r := p.served(ctx, s.at).Resolve(s.at.Resource.WithVersion(""))
	if !kinds.IsExtension(s.at.Resource) || !r.GuardsStatus && !r.HasStatus || tenants.IsMaster(p.as) {
		return nil
	}
	asked := past.Question("update", s.at)
	asked.User, asked.APIVersion, asked.Subresource = p.as, r.Version, "status"
	if decision, _, _ := p.Access.Authorizer.Authorize(scope.WithScope(ctx, s.at.Scope()), asked); decision == authorizer.DecisionAllow {
		return nil
	}
	latest := c.present
	if c.action != tenantplane.ActionUpdate {
		var err error
		latest, err = p.lastVersion(ctx, s)
		if err != nil {
			return err
		}
	}
	delete(c.wanted.Object, "status")
	if status, hasStatus := latest.Object["status"]; hasStatus {
		c.wanted.Object["status"] = status
	}
	return nil
}

// lastVersion returns an object as it was just before its deletion began. It is empty if that has been erased.
func (p *plan) lastVersion(ctx context.Context, s *step) (*unstructured.Unstructured, error) {
	var life []database.Change
	for change, err := range p.DB.ChangesOf(ctx, p.moment.Tenant.UID, s.key, p.moment.Revision) {
		if err != nil {
			return nil, err
		}
		life = append(life[max(0, len(life)-maxWritesWhileDeleting):], change)
		if change.IsDeletion {
			break
		}
	}
	for _, change := range slices.Backward(life) {
		version, err := p.Replaced(ctx, p.moment.Tenant, change)
		if errors.Is(err, past.ErrLost) {
			break
		}
		if err != nil || version.GetDeletionTimestamp() == nil {
			return version, err
		}
	}
	return &unstructured.Unstructured{}, nil
}

// lastGrant returns a grant as it last was. A deletion can take long, and whoever lost access meanwhile must not get it back.
func (p *plan) lastGrant(ctx context.Context, s *step) (_ *unstructured.Unstructured, isRevoked bool, _ error) {
	grant, err := p.lastVersion(ctx, s)
	if err != nil {
		return nil, false, err
	}
	if grant.GetUID() == "" {
		return nil, false, past.ErrLost
	}
	actor, err := p.DB.DeleterOf(ctx, p.moment.Tenant.UID, grant.GetUID(), p.moment.Revision)
	return grant, actor != "" && actor != user.APIServerUser, err
}

// maxWritesWhileDeleting bounds how far lastVersion looks.
const maxWritesWhileDeleting = 100

// pointAtOwners follows an owner that has been made again since, and so has another UID.
func (p *plan) pointAtOwners(ctx context.Context, s *step, wanted *unstructured.Unstructured) (gone error) {
	owners := wanted.GetOwnerReferences()
	if s.withoutOwners || len(owners) == 0 {
		wanted.SetOwnerReferences(nil)
		return nil
	}
	for i, reference := range owners {
		uid, err := p.ownerNow(ctx, s.at, reference)
		if err != nil {
			gone = err
			continue
		}
		owners[i].UID = uid
	}
	wanted.SetOwnerReferences(owners)
	return gone
}

var errOwnerGone = errors.New("the garbage collector would delete it: restore that too")

// ownerNow returns the UID that an owner has now. It takes on trust one that the tenant did not hold, as in a backend.
func (p *plan) ownerNow(ctx context.Context, dependent keys.Location, reference metav1.OwnerReference) (types.UID, error) {
	root, served := p.Source.Mirror.Root, p.served(ctx, dependent)
	gone := fmt.Errorf("its owner, %s %s, is gone, and %w", reference.Kind, reference.Name, errOwnerGone)
	r := served.OfKind(schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind))
	if r.Kind == "" {
		return reference.UID, nil // The collector leaves it while its owner's kind is not served.
	}
	at := served.At(r, "", reference.Name)
	if r.Namespaced {
		at.Namespace = dependent.Namespace
	}
	key := root.Key(at)
	version, record := p.moment.Versions[key], p.Source.Mirror.Get(key)
	switch {
	case version == nil:
		return reference.UID, nil
	case record == nil:
		return "", gone
	case record.Created <= p.moment.Revision && !objects.MayBeOwnedOrDeleting(record):
		return reference.UID, nil
	}
	owner, err := p.Source.Metadata(ctx, record)
	if err != nil {
		return "", err
	}
	if owner.DeletionTimestamp != nil || owner.UID != reference.UID && !version.IsLost && p.replaces(at, record) {
		return "", gone
	}
	return owner.UID, nil
}

// isThere is false for an object that is absent, or is being deleted.
func (p *plan) isThere(ctx context.Context, key string) bool {
	record := p.Source.Mirror.Get(key)
	if record == nil || !objects.MayBeOwnedOrDeleting(record) {
		return record != nil
	}
	object, err := p.Source.Metadata(ctx, record)
	return err != nil || object.DeletionTimestamp == nil
}

var errNotServed = errors.New("its kind is not served now")

// fitVersion takes another version of an object's kind in place of one that is no longer served, if nothing converts between them.
func (p *plan) fitVersion(ctx context.Context, s *step, object *unstructured.Unstructured) error {
	served := p.served(ctx, s.at)
	stored, isServed := served.Stored(s.at.Resource)
	// A project's own kind may have taken the place of the platform's, or the other way round.
	if !isServed || p.Source.Mirror.Root.Key(served.At(stored, s.at.Namespace, s.at.Name)) != s.key {
		return errNotServed
	}
	version := object.GroupVersionKind().Version
	if served.Resolve(s.at.Resource.WithVersion(version)).IsListed {
		return nil
	}
	if crd := stored.CRD; crd != nil && crd.Spec.Conversion != nil && crd.Spec.Conversion.Strategy != apiextensionsv1.NoneConverter {
		return fmt.Errorf("it was stored in the version %s, which is not served now", version)
	}
	object.SetAPIVersion(served.Resolve(s.at.Resource.WithVersion("")).GroupVersion().String())
	return nil
}

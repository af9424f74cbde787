package restore

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/history/past"
	"github.com/tenantplane/tenantplane/internal/history/whose"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// plan takes one tenant back to one moment. It holds no objects, only what is needed to put them in order.
type plan struct {
	*Restorer
	moment *past.Moment
	spec   tenantplane.RestoreSpec
	as     user.Info
	steps  []*step
	byKey  map[string]*step
}

// step is what happens to one key.
type step struct {
	key string
	at  keys.Location
	// version is nil for an object that is newer than the moment.
	version *past.Version
	action  tenantplane.RestoreAction
	// reason is for one that is skipped, or fails.
	reason string

	uid    types.UID
	owners []metav1.OwnerReference
	// depth is how many owners must come before it. withoutOwners breaks a cycle of them, and a later step adds them.
	depth         int
	withoutOwners bool
	// keepsNewer is true if a newer object of its name owns one that stays, and so must not be replaced.
	keepsNewer bool
}

func (s *step) writes() bool {
	return s.action == tenantplane.ActionCreate || s.action == tenantplane.ActionUpdate || s.action == tenantplane.ActionReplace
}

// The reasons for a step to be skipped.
const (
	needsAccess = "it gives access, which changes only if that is asked for (--access)"
	needsPrune  = "it is newer, and is deleted only if that is asked for (--prune)"
	wasGoing    = "it was being deleted then"
	wasRevoked  = "it gives access, and somebody deleted it while its tenant was being deleted"
)

// newPlan takes a spec whose selection has been resolved.
func (r *Restorer) newPlan(ctx context.Context, moment *past.Moment, spec tenantplane.RestoreSpec, as user.Info) (*plan, error) {
	p := &plan{Restorer: r, moment: moment, spec: spec, as: as, byKey: map[string]*step{}}
	root := r.Source.Mirror.Root
	for _, key := range slices.Sorted(maps.Keys(moment.Versions)) {
		if version := moment.Versions[key]; version.ReplacedAt != 0 && past.Selects(spec.Selection, root.Parse(key)) {
			if err := p.add(ctx, version); err != nil {
				return nil, err
			}
		}
	}
	p.order(ctx)
	if err := p.addNewer(ctx); err != nil {
		return nil, err
	}
	p.sort()
	return p, ctx.Err()
}

// add also adds the namespace and the definition that a new object needs, whatever the selection.
func (p *plan) add(ctx context.Context, version *past.Version) error {
	root := p.Source.Mirror.Root
	if version == nil || p.byKey[version.Key] != nil {
		return nil
	}
	s := &step{key: version.Key, at: root.Parse(version.Key), version: version}
	c, err := p.compare(ctx, s)
	switch {
	case errors.Is(err, database.ErrAway), ctx.Err() != nil:
		return cmp.Or(ctx.Err(), err)
	case errors.Is(err, past.ErrLost) && (version.IsLost || whose.GivesAccess(s.at.Resource)):
		s.action, s.reason = tenantplane.ActionSkip, err.Error()
	case err != nil:
		s.action, s.reason = tenantplane.ActionFail, err.Error()
	case c.action == "":
		return nil
	case c.action == tenantplane.ActionSkip:
		s.action, s.reason = c.action, wasGoing
	case whose.GivesAccess(s.at.Resource) && !p.spec.Access:
		s.action, s.reason = tenantplane.ActionSkip, needsAccess
	case c.isRevoked:
		s.action, s.reason = tenantplane.ActionSkip, wasRevoked
	default:
		s.action, s.uid, s.owners = c.action, c.wanted.GetUID(), c.wanted.GetOwnerReferences()
	}
	p.steps, p.byKey[s.key] = append(p.steps, s), s
	if s.action != tenantplane.ActionCreate {
		return nil
	}
	for _, home := range homesOf(s.at) {
		if key := root.Key(home); !p.isThere(ctx, key) {
			if err := p.add(ctx, p.moment.Versions[key]); err != nil {
				return err
			}
		}
	}
	return nil
}

// rankOf puts what others need first, and a project's policies last: they would refuse objects that were stored before them.
func rankOf(resource schema.GroupResource) int {
	order := []schema.GroupResource{
		kinds.Namespaces, kinds.CRDs, kinds.ClusterRoles, kinds.Roles, kinds.ServiceAccounts, kinds.ClusterRoleBindings, kinds.RoleBindings,
		kinds.Enrollments, kinds.Secrets, kinds.ConfigMaps,
	}
	if at := slices.Index(order, resource); at >= 0 {
		return at
	}
	return len(order)
}

// stage says which steps may run together. It rises along the plan.
type stage struct{ part, depth, rank int }

func (s *step) stage() stage {
	switch {
	case s.action == tenantplane.ActionDelete:
		return stage{part: 2, rank: -rankOf(s.at.Resource)}
	case kinds.IsAdmissionPolicy(s.at.Resource):
		return stage{part: 1, depth: s.depth}
	default:
		return stage{depth: s.depth, rank: rankOf(s.at.Resource)}
	}
}

// order puts each object after its owners, or the garbage collector would delete it. It fails those whose owners stay gone.
func (p *plan) order(ctx context.Context) {
	byUID := map[types.UID]*step{}
	for _, s := range p.steps {
		if s.writes() {
			byUID[s.uid] = s
		}
	}
	isPlaced := map[*step]bool{}
	var place func(s *step)
	place = func(s *step) {
		if _, isBegun := isPlaced[s]; isBegun {
			return
		}
		request.Yield(ctx)
		isPlaced[s] = false
		for _, reference := range s.owners {
			owner := byUID[reference.UID]
			if owner != nil {
				place(owner)
			}
			switch {
			case owner != nil && !isPlaced[owner]:
				s.withoutOwners = true
			case owner != nil && owner.writes():
				s.depth = max(s.depth, owner.depth+1)
			default:
				if _, err := p.ownerNow(ctx, s.at, reference); err != nil {
					s.action, s.reason = tenantplane.ActionFail, err.Error()
				}
			}
		}
		isPlaced[s] = true
	}
	for _, s := range slices.Clone(p.steps) {
		place(s)
		if s.withoutOwners && s.writes() {
			p.steps = append(p.steps, &step{key: s.key, at: s.at, version: s.version, action: tenantplane.ActionUpdate, depth: len(byUID)})
		}
	}
}

func (p *plan) sort() {
	slices.SortStableFunc(p.steps, func(a, b *step) int {
		x, y := a.stage(), b.stage()
		return cmp.Or(cmp.Compare(x.part, y.part), cmp.Compare(x.depth, y.depth), cmp.Compare(x.rank, y.rank))
	})
}

// maxNamed is how many objects a status names, for each action.
const maxNamed = 200

// report adds a step to a status.
func report(status *tenantplane.RestoreStatus, s *step, project string) {
	if status.Counts == nil {
		status.Counts = map[tenantplane.RestoreAction]int64{}
	}
	status.Counts[s.action]++
	if status.Counts[s.action] <= maxNamed {
		status.Steps = append(status.Steps, tenantplane.RestoreStep{
			Target:  tenantplane.Target{Resource: s.at.Resource.String(), Namespace: s.at.Namespace, Name: database.Text(s.at.Name)},
			Project: project, Action: s.action, Reason: database.Text(s.reason),
		})
	}
}

// Package providers lets a service act in the projects that have enrolled with it, and nowhere else.
//
// The rest of the server knows a provider only as a guest (auth.Guests), whose request has a request.Pass.
// Everything is read from the mirror, so an Enrollment counts, or stops counting, for the very next request.
package providers

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// accountType stands where a tenant's type would, in budgets and in `apiserver top`.
const accountType scope.Type = "Provider"

// retryUnreadAfter is how soon a Provider that could not be read is tried again.
const retryUnreadAfter = 5 * time.Second

// Dependencies must all be set before the server runs.
type Dependencies struct {
	Source    objects.Source
	Directory *directory.Directory
	Resolver  *resources.Resolver
	Usage     *usage.Ledger
}

// Providers knows every provider, and which projects have enrolled.
type Providers struct {
	Dependencies

	readProvider   func(context.Context, *mirror.Record) (*tenantplane.Provider, error)
	readEnrollment func(context.Context, *mirror.Record) (*tenantplane.Enrollment, error)
	readProject    func(context.Context, *mirror.Record) (*resourcemanager.Project, error)

	// changes counts those to any Provider.
	changes atomic.Int64
	known   atomic.Pointer[roster]
}

// roster is every Provider, decoded. They must not be changed.
type roster struct {
	changes int64
	// expires is set if one could not be read.
	expires time.Time
	all     []*tenantplane.Provider // In the order of their names.
	byName  map[string]*tenantplane.Provider
	byOffer map[string]*tenantplane.Provider
}

// New must be called before the mirror runs.
func New(d Dependencies) *Providers {
	p := &Providers{
		Dependencies:   d,
		readProvider:   objects.NewRecordReader[tenantplane.Provider](d.Source, kinds.Providers),
		readProject:    objects.NewRecordReader[resourcemanager.Project](d.Source, kinds.Projects),
		readEnrollment: objects.NewRecordReader[tenantplane.Enrollment](d.Source, kinds.Enrollments),
	}
	p.known.Store(&roster{})
	d.Source.Mirror.Subscribe(func(at keys.Location, _ mirror.Change) {
		if at.Resource == kinds.Providers {
			p.changes.Add(1)
		}
	})
	return p
}

func (p *Providers) roster(ctx context.Context) *roster {
	last, changes := p.known.Load(), p.changes.Load()
	if last.changes == changes && (last.expires.IsZero() || time.Now().Before(last.expires)) {
		return last
	}
	now := &roster{changes: changes, byName: map[string]*tenantplane.Provider{}, byOffer: map[string]*tenantplane.Provider{}}
	records, _ := p.Source.Mirror.List(mirror.Prefix(p.providerKey("")))
	for _, record := range records {
		provider, err := p.readProvider(ctx, record)
		if err != nil {
			// Nobody acts as it meanwhile, and what it offered stays out of other projects.
			now.expires = time.Now().Add(retryUnreadAfter)
			before := last.byName[p.Source.Mirror.Root.Parse(record.Key).Name]
			if before == nil {
				continue
			}
			provider = before.DeepCopy()
			provider.Spec.Subjects = nil
		}
		now.all, now.byName[provider.Name] = append(now.all, provider), provider
		for _, group := range provider.Spec.Offers {
			now.byOffer[group] = provider
		}
	}
	p.known.CompareAndSwap(last, now)
	return now
}

// All returns every Provider. They must not be changed.
func (p *Providers) All(ctx context.Context) []*tenantplane.Provider { return p.roster(ctx).all }

// Named returns nil if there is no such Provider. It must not be changed.
func (p *Providers) Named(ctx context.Context, name string) *tenantplane.Provider {
	return p.roster(ctx).byName[name]
}

func (p *Providers) providerKey(name string) string {
	return p.Source.Mirror.Root.Collection(kinds.Providers) + name
}

func (p *Providers) enrollmentKey(project, provider string) string {
	return p.Source.Mirror.Root.Prefix(kinds.Enrollments, scope.ForProject(project), "") + provider
}

func (p *Providers) projectRecord(name string) *mirror.Record {
	return p.Source.Mirror.Get(p.Source.Mirror.Root.Collection(kinds.Projects) + name)
}

// enrollmentIn returns nil unless a record holds an Enrollment that counts.
func (p *Providers) enrollmentIn(ctx context.Context, record *mirror.Record, provider *tenantplane.Provider) *tenantplane.Enrollment {
	if record == nil {
		return nil
	}
	enrollment, err := p.readEnrollment(ctx, record)
	if err != nil || enrollment.DeletionTimestamp != nil || enrollment.Status.ProviderUID != provider.UID {
		return nil
	}
	return enrollment
}

// enrollmentOf returns nil unless a scope is a project that has enrolled.
func (p *Providers) enrollmentOf(ctx context.Context, in scope.Scope, provider *tenantplane.Provider) *tenantplane.Enrollment {
	if !in.IsProject() {
		return nil
	}
	marker := p.Source.Mirror.Get(p.enrollmentKey(in.Name, provider.Name))
	if marker == nil {
		return nil
	}
	// A project whose key was deleted from etcd by hand leaves the rest, until the next of that name is set up.
	if project := p.projectRecord(in.Name); project == nil || project.Created > marker.Created {
		return nil
	}
	return p.enrollmentIn(ctx, marker, provider)
}

// EnrolledBy returns the names of the providers that a scope has enrolled with.
func (p *Providers) EnrolledBy(ctx context.Context, in scope.Scope) (names []string) {
	for _, provider := range p.roster(ctx).all {
		if p.enrollmentOf(ctx, in, provider) != nil {
			names = append(names, provider.Name)
		}
	}
	return names
}

// actedAsBy returns the providers that name a user among their subjects.
func (p *Providers) actedAsBy(ctx context.Context, u user.Info) (found []*tenantplane.Provider) {
	for _, provider := range p.roster(ctx).all {
		if p.IsSubject(provider, u) {
			found = append(found, provider)
		}
	}
	return found
}

// IsSubject reports whether a user acts as a provider.
func (p *Providers) IsSubject(provider *tenantplane.Provider, u user.Info) bool {
	return !auth.IsAnonymous(u) && slices.ContainsFunc(provider.Spec.Subjects, func(subject rbacv1.Subject) bool { return p.names(provider, subject, u) })
}

// names takes a project's service account only for a ServiceAccount of the home project. Any other name could pass to a later project.
func (p *Providers) names(provider *tenantplane.Provider, subject rbacv1.Subject, u user.Info) bool {
	home, isAccount := auth.HomeProject(u)
	switch {
	case isAccount:
		return subject.Kind == rbacv1.ServiceAccountKind && p.isHome(home, provider) &&
			auth.NameInProject(home, u.GetName()) == serviceaccount.MakeUsername(subject.Namespace, subject.Name)
	case subject.Kind == rbacv1.GroupKind:
		return slices.Contains(u.GetGroups(), subject.Name)
	default:
		return subject.Kind == rbacv1.UserKind && subject.Name == u.GetName()
	}
}

func (p *Providers) isHome(in scope.Scope, provider *tenantplane.Provider) bool {
	if in != scope.ForProject(provider.Spec.Home) {
		return false
	}
	home := p.Directory.Cached(in)
	return home != nil && home.UID == provider.Status.HomeUID
}

// isOpenTo reports whether a project may enroll.
func isOpenTo(project *tenants.Tenant, provider *tenantplane.Provider) bool {
	return project != nil && project.Scope.IsProject() && selectorOf(provider.Spec.ProjectSelector).Matches(project.EffectiveLabels())
}

// takesNew is isOpenTo, but false once a provider's home has gone. Those who had enrolled stay, so that nothing of theirs is lost.
func (p *Providers) takesNew(project *tenants.Tenant, provider *tenantplane.Provider) bool {
	return isOpenTo(project, provider) && (provider.Spec.Home == "" || p.isHome(scope.ForProject(provider.Spec.Home), provider))
}

// selectorOf takes none for everything, and one that is invalid for nothing.
func selectorOf(given *metav1.LabelSelector) labels.Selector {
	if given == nil {
		return labels.Everything()
	}
	selector, err := metav1.LabelSelectorAsSelector(given)
	if err != nil {
		return labels.Nothing()
	}
	return selector
}

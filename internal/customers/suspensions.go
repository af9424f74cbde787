package customers

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Suspensions knows which projects are suspended, from the platform's ProjectSuspensions as the mirror has them.
type Suspensions struct {
	*objects.Index
	stored objects.Reader[*resourcemanager.ProjectSuspension]
}

// misconduct has the reasons that are about the customer, and not only about the project.
var misconduct = []string{"Fraud", "Abuse"}

// misconductWord is no project's name.
const misconductWord = "for misconduct"

// NewSuspensions must be called before the mirror runs. The caller runs the index.
func NewSuspensions(source objects.Source) *Suspensions {
	s := &Suspensions{stored: objects.NewReader[resourcemanager.ProjectSuspension](source, kinds.Suspensions)}
	s.Index = objects.NewIndex(source, IsSuspension, func(ctx context.Context, at keys.Location) ([]string, error) {
		suspension, err := s.Get(ctx, at.Name)
		if err != nil {
			return nil, err
		}
		if slices.Contains(misconduct, suspension.Spec.Reason) {
			return []string{suspension.Spec.ProjectRef.Name, misconductWord}, nil
		}
		return []string{suspension.Spec.ProjectRef.Name}, nil
	})
	return s
}

// IsSuspension is false for one that is stored in a project, which has no effect.
func IsSuspension(at keys.Location) bool {
	return at.Resource == kinds.Suspensions && at.Segment == keys.PlatformSegment
}

// Get returns one of the platform's, which must not be changed.
func (s *Suspensions) Get(ctx context.Context, name string) (*resourcemanager.ProjectSuspension, error) {
	return s.stored.Get(ctx, scope.ForPlatform(), "", name)
}

// Projects returns the name of every project that a suspension names.
func (s *Suspensions) Projects(ctx context.Context) sets.Set[string] {
	names := sets.New[string]()
	for _, suspension := range s.stored.List(ctx, scope.ForPlatform(), "") {
		names.Insert(suspension.Spec.ProjectRef.Name)
	}
	return names
}

// Naming returns the suspensions of a project, active or not. It fails if one of them can no longer be read.
func (s *Suspensions) Naming(ctx context.Context, project *tenants.Tenant) (found []*resourcemanager.ProjectSuspension, _ error) {
	if project == nil || !project.Scope.IsProject() {
		return nil, nil
	}
	candidates, err := s.Find(ctx, project.Name)
	if err != nil {
		return nil, err
	}
	for _, at := range candidates {
		switch suspension, err := s.Get(ctx, at.Name); {
		case apierrors.IsNotFound(err):
		case err != nil:
			return nil, apistatus.Unavailable("a suspension of %s cannot be read", project.Scope)
		case isAbout(suspension, project):
			found = append(found, suspension)
		}
	}
	return found, nil
}

// isAbout is false for the suspension of an earlier project of the same name.
func isAbout(suspension *resourcemanager.ProjectSuspension, project *tenants.Tenant) bool {
	own := project.Reference()
	return suspension.Spec.ProjectRef.Name == project.Name && !slices.ContainsFunc(suspension.OwnerReferences, func(r metav1.OwnerReference) bool {
		return r.APIVersion == own.APIVersion && r.Kind == own.Kind && r.Name == own.Name && r.UID != own.UID
	})
}

// Of returns a tenant's active suspensions, sorted by reason. The tenant may be nil.
func (s *Suspensions) Of(ctx context.Context, tenant *tenants.Tenant) (active []resourcemanager.ActiveSuspension, _ error) {
	all, err := s.Naming(ctx, tenant)
	for _, suspension := range all {
		if suspension.Status.Phase != resourcemanager.SuspensionLifted && suspension.DeletionTimestamp == nil {
			active = append(active, resourcemanager.ActiveSuspension{
				Reason: suspension.Spec.Reason, SuspendedAt: suspension.CreationTimestamp, ReinstateAuthority: suspension.Spec.ReinstateAuthority,
			})
		}
	}
	slices.SortStableFunc(active, func(a, b resourcemanager.ActiveSuspension) int { return cmp.Compare(a.Reason, b.Reason) })
	return active, err
}

// CheckWrite refuses a create or an update in the request's project, if that is suspended.
// The caller must let through an update of an object that is being deleted.
func (s *Suspensions) CheckWrite(ctx context.Context, caller user.Info, resource schema.GroupResource, name string) error {
	if kinds.ClassOf(resource) == kinds.Unstored || tenants.IsMaster(caller) {
		return nil
	}
	project := request.Tenant(ctx)
	if project != nil && project.Phase.IsDeleting() && resource == kinds.Leases {
		return nil // A controller removes its finalizers only while it holds its Lease.
	}
	active, err := s.Of(ctx, project)
	if len(active) == 0 {
		return err
	}
	refusal := apierrors.NewForbidden(resource, name, fmt.Errorf("%s is suspended (%s): it can be read, but not written to", project.Scope, ReasonsOf(active)))
	refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: resourcemanager.CauseProjectSuspended, Message: ReasonsOf(active)}}
	return refusal
}

// CheckInGoodStanding refuses an organization that has a project which is suspended for misconduct.
func (s *Suspensions) CheckInGoodStanding(ctx context.Context, directory *directory.Directory, organization string) error {
	candidates, err := s.Find(ctx, misconductWord)
	for _, at := range candidates {
		request.Yield(ctx)
		suspension, err := s.Get(ctx, at.Name)
		if err != nil || directory.OrganizationIn(scope.ForProject(suspension.Spec.ProjectRef.Name)) != organization {
			continue
		}
		project := directory.Cached(scope.ForProject(suspension.Spec.ProjectRef.Name))
		active, err := s.Of(ctx, project)
		if err != nil {
			return err
		}
		if at := slices.IndexFunc(active, func(a resourcemanager.ActiveSuspension) bool { return slices.Contains(misconduct, a.Reason) }); at >= 0 {
			return fmt.Errorf("%s of %s is suspended (%s), and nothing new can be made until that is lifted", project.Scope, scope.ForOrganization(organization), active[at].Reason)
		}
	}
	return err
}

// ReasonsOf lists each reason once.
func ReasonsOf(active []resourcemanager.ActiveSuspension) string {
	var reasons []string
	for _, suspension := range active {
		reasons = append(reasons, suspension.Reason)
	}
	return strings.Join(slices.Compact(reasons), ", ")
}

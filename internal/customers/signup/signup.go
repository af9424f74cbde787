// Package signup puts a customer's new organization on a plan, and bounds how many one person can have made.
//
// Each sign-up takes one of the person's numbered places, which is a Lease in the platform's kube-system. Its name makes
// the count exact across replicas. A place is taken while its organization exists, and for 90 days after that has been deleted.
package signup

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// reservedFor outlasts the request that creates the organization. If that fails, the place is free again afterwards.
	reservedFor = 2 * time.Minute
	// countedFor is as long as the organization's name is held.
	countedFor = 90 * 24 * time.Hour

	organizationLabel = tenants.ReservedPrefix + "signed-up"
	userAnnotation    = tenants.ReservedPrefix + "user"
)

// Options are the flags.
type Options struct {
	// Plan may be empty.
	Plan       string
	MaxPerUser int
}

// SignUps is an admission plugin. It needs all of its fields.
type SignUps struct {
	Options
	// Leases are those of the platform's kube-system.
	Leases coordinationclient.LeaseInterface
	// Find returns an organization as it is stored now, or a NotFound error.
	Find                func(context.Context, scope.Scope) (*tenants.Tenant, error)
	IsOperator          func(context.Context, user.Info) bool
	CheckInGoodStanding func(ctx context.Context, organization string) error
}

// Handles takes only creates.
func (*SignUps) Handles(operation admission.Operation) bool { return operation == admission.Create }

func (s *SignUps) isSignUp(ctx context.Context, a admission.Attributes) bool {
	return a.GetResource().GroupResource() == kinds.Organizations && !s.IsOperator(ctx, a.GetUserInfo())
}

// Admit sets the plan.
func (s *SignUps) Admit(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	if s.Plan != "" && s.isSignUp(ctx, a) {
		organization := a.GetObject().(metav1.Object)
		organization.SetLabels(labels.Merge(organization.GetLabels(), labels.Set{tenantplane.PlanLabel: s.Plan}))
	}
	return nil
}

// Validate takes a place. It must come after whatever else may refuse.
func (s *SignUps) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	if !s.isSignUp(ctx, a) {
		return nil
	}
	person := a.GetUserInfo().GetName()
	free, taken, err := s.placesOf(ctx, person)
	if err != nil {
		return admission.NewForbidden(a, err)
	}
	for _, place := range free {
		if a.IsDryRun() {
			return nil
		}
		if err := s.take(ctx, place, person, a.GetObject().(metav1.Object)); !apierrors.IsAlreadyExists(err) && !apierrors.IsConflict(err) {
			return err
		}
	}
	return admission.NewForbidden(a, fmt.Errorf("one user may sign up for %d organizations (--max-organizations-per-user), and you have done so for [%s]: "+
		"one that is deleted counts for 90 more days, and `kubectl project undelete --organization NAME` may bring it back", s.MaxPerUser, strings.Join(taken, ", ")))
}

// CheckMayBringBack refuses a customer the deleted tenant that they could not make anew.
func (s *SignUps) CheckMayBringBack(ctx context.Context, caller user.Info, tenant scope.Scope, organization string) (err error) {
	switch {
	case s.IsOperator(ctx, caller):
	case tenant.IsProject():
		err = s.CheckInGoodStanding(ctx, organization)
	default:
		_, _, err = s.placesOf(ctx, caller.GetName())
	}
	if err != nil {
		return apistatus.Errorf(http.StatusForbidden, "%s cannot come back: %v", tenant, err)
	}
	return nil
}

// placeName has a hash, because a user's name may hold anything.
func placeName(person string, number int) string {
	return fmt.Sprintf("signup.%.16x.%d", sha256.Sum256([]byte(person)), number)
}

// placesOf returns a person's free places, and the names of the organizations in the others.
func (s *SignUps) placesOf(ctx context.Context, person string) (free []*coordinationv1.Lease, taken []string, _ error) {
	for number := range s.MaxPerUser {
		place, err := s.Leases.Get(ctx, placeName(person, number), metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			free = append(free, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: placeName(person, number)}})
			continue
		}
		if err != nil {
			return nil, nil, err
		}
		name := place.Labels[organizationLabel]
		switch organization, err := s.Find(ctx, scope.ForOrganization(name)); {
		case err != nil && !apierrors.IsNotFound(err):
			return nil, nil, err
		case err == nil && isFor(place, organization):
			if err := s.CheckInGoodStanding(ctx, name); err != nil {
				return nil, nil, err
			}
			taken = append(taken, name)
		case hasEnded(place):
			free = append(free, place)
		default:
			taken = append(taken, name)
		}
	}
	return free, taken, nil
}

func isFor(place *coordinationv1.Lease, organization *tenants.Tenant) bool {
	return ptr.Deref(place.Spec.HolderIdentity, "") == string(organization.UID)
}

func hasEnded(place *coordinationv1.Lease) bool {
	return place.Spec.RenewTime == nil || time.Since(place.Spec.RenewTime.Time).Seconds() > float64(ptr.Deref(place.Spec.LeaseDurationSeconds, 0))
}

func renew(place *coordinationv1.Lease, duration time.Duration) {
	place.Spec.RenewTime, place.Spec.LeaseDurationSeconds = new(metav1.NowMicro()), new(int32(duration.Seconds()))
}

// take fails if another request has taken the place since it was read.
func (s *SignUps) take(ctx context.Context, place *coordinationv1.Lease, person string, organization metav1.Object) (err error) {
	place.Labels, place.Annotations = labels.Set{organizationLabel: organization.GetName()}, map[string]string{userAnnotation: person}
	place.Spec.HolderIdentity = new(string(organization.GetUID()))
	renew(place, reservedFor)
	if place.ResourceVersion == "" {
		_, err = s.Leases.Create(ctx, place, metav1.CreateOptions{})
	} else {
		_, err = s.Leases.Update(ctx, place, metav1.UpdateOptions{})
	}
	return err
}

// NoteDeletion must succeed before an Organization goes.
func (s *SignUps) NoteDeletion(ctx context.Context, organization *tenants.Tenant) error {
	person := organization.Annotations[tenants.CreatorAnnotation]
	if person == "" {
		return nil
	}
	for number := range s.MaxPerUser {
		place, err := s.Leases.Get(ctx, placeName(person, number), metav1.GetOptions{})
		// A deletion has many passes, and only the first need write.
		if err == nil && isFor(place, organization) && (!isDeletionNoted(place) || place.Spec.RenewTime.Time.Before(organization.DeletionTimestamp.Time)) {
			renew(place, countedFor)
			_, err = s.Leases.Update(ctx, place, metav1.UpdateOptions{})
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

func isDeletionNoted(place *coordinationv1.Lease) bool {
	return place.Spec.RenewTime != nil && ptr.Deref(place.Spec.LeaseDurationSeconds, 0) == int32(countedFor.Seconds())
}

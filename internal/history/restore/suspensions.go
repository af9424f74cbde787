package restore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tenantplane/tenantplane/internal/customers"
	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
)

// A suspension is the platform's object, which the garbage collector deletes after its project. Deleting a project must not be a way out of one.

func (r *Restorer) suspensionsOf(ctx context.Context, project database.Tenant) ([]*resourcemanager.ProjectSuspension, error) {
	return r.Suspensions.Naming(ctx, &tenants.Tenant{ObjectMeta: &metav1.ObjectMeta{Name: project.Name, UID: project.UID}, Scope: project.Scope()})
}

func locateSuspension(name string) keys.Location {
	return keys.Location{Resource: kinds.Suspensions, Segment: keys.PlatformSegment, Name: name}
}

// clearSuspensions deletes those that the collector has yet to, or it might take one away just after the project has come back.
func (r *run) clearSuspensions(ctx context.Context, w writer, project database.Tenant) error {
	left, err := r.suspensionsOf(ctx, project)
	for _, suspension := range left {
		if len(suspension.OwnerReferences) == 0 {
			continue
		}
		at := locateSuspension(suspension.Name)
		if err := w.remove(ctx, at, tenantsVersion, suspension.UID); err != nil {
			return err
		}
		if until(ctx, func() bool { return r.Source.Mirror.Get(r.Source.Mirror.Root.Key(at)) == nil }) != nil {
			return errors.New("one of its suspensions is still being deleted")
		}
	}
	return err
}

// suspendAgain brings back each suspension that has been deleted since the project's deletion began, as it last was.
func (r *run) suspendAgain(ctx context.Context, w writer, account database.Account, wasSuspended bool) error {
	if !account.IsProject() {
		return nil
	}
	if _, err := r.Sync(ctx); err != nil {
		return err
	}
	deleted, err := r.deletedSuspensions(ctx, account)
	if err != nil {
		return err
	}
	for _, suspension := range deleted {
		suspension.SetResourceVersion("")
		err := w.put(ctx, locateSuspension(suspension.GetName()), suspension)
		if apierrors.IsAlreadyExists(err) {
			// Another project's has the name now, or else an earlier attempt has come this far.
			suspension.SetName(string(suspension.GetUID()))
			err = w.put(ctx, locateSuspension(suspension.GetName()), suspension)
		}
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("its suspension cannot be brought back: %w", err)
		}
	}
	now, err := r.suspensionsOf(ctx, account.Tenant)
	if err == nil && wasSuspended && len(now) == 0 {
		return errors.New("it was suspended, and history lacks the suspension")
	}
	return err
}

// deletedSuspensions needs a database that is current.
func (r *Restorer) deletedSuspensions(ctx context.Context, account database.Account) ([]*unstructured.Unstructured, error) {
	last, isGone := map[string]*unstructured.Unstructured{}, map[string]bool{}
	for change, err := range r.DB.Changes(ctx, account.UID, account.Ending.Revision-1, math.MaxInt64) {
		if err != nil {
			return nil, err
		}
		if !customers.IsSuspension(r.Source.Mirror.Root.Parse(change.Key)) {
			continue
		}
		isGone[change.Key] = change.IsDeletion
		if change.OldRevision == 0 {
			continue
		}
		version, err := r.Replaced(ctx, account.Tenant, change)
		if err != nil {
			return nil, err
		}
		if version.GetDeletionTimestamp() == nil {
			last[change.Key] = version
		}
	}
	maps.DeleteFunc(last, func(key string, _ *unstructured.Unstructured) bool { return !isGone[key] })
	return slices.Collect(maps.Values(last)), nil
}

// WasSuspended reports whether a deleted project would come back suspended.
func (r *Restorer) WasSuspended(ctx context.Context, account database.Account) (bool, error) {
	left, err := r.suspensionsOf(ctx, account.Tenant)
	if err != nil || len(left) > 0 {
		return true, err
	}
	deleted, err := r.deletedSuspensions(ctx, account)
	return slices.ContainsFunc(deleted, func(suspension *unstructured.Unstructured) bool {
		phase, _, _ := unstructured.NestedString(suspension.Object, "status", "phase")
		return phase != string(resourcemanager.SuspensionLifted)
	}), err
}

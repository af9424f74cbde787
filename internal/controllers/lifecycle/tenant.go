// Package lifecycle sets organizations and projects up, keeps their status, and deletes them.
package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/controllers/deletion"
	"github.com/tenantplane/tenantplane/internal/customers"
	"github.com/tenantplane/tenantplane/internal/customers/heldnames"
	"github.com/tenantplane/tenantplane/internal/customers/signup"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
)

// Tenants needs all of its fields.
type Tenants struct {
	deletion.Emptier
	// Platform has no prefix, nor has Loopback. Routed is routed by context.
	Platform, Routed kubernetes.Interface
	Loopback         *rest.Config
	Tenantplane      *clients.Tenantplane
	Suspensions      *customers.Suspensions
	HeldNames        *heldnames.Holds
	Bindings         *auth.Bindings
	SignUps          *signup.SignUps
}

// Controllers each have a queue of their own, so that no large deletion or upgrade delays a new tenant.
func (c Tenants) Controllers() []controllers.Controller {
	return []controllers.Controller{
		c.runOrganizations, c.runProjectSetup, c.runProjectDeletion, c.runProjectUpkeep, c.runOrganizationUpgrades, c.runProjectUpgrades, c.labelTemplates,
	}
}

var ownerRole = rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: tenants.OwnerRole}

func userSubject(name string) []rbacv1.Subject {
	return []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: name}}
}

type tenantClient[T any] interface {
	Patch(ctx context.Context, name string, patchType types.PatchType, patch []byte, opts metav1.PatchOptions, subresources ...string) (T, error)
	UpdateStatus(context.Context, T, metav1.UpdateOptions) (T, error)
}

// tenantWriter writes the status, the record and the finalizer of its own copy of an Organization or a Project.
type tenantWriter[T metav1.Object] struct {
	client                  tenantClient[T]
	object                  T
	conditions              *[]metav1.Condition // Points into object.
	finalizer, readyMessage string
	// summarize brings the rest of the status up to date with the conditions, and reports whether it changed.
	summarize func(context.Context) (bool, error)
}

func (w tenantWriter[T]) setCondition(ctx context.Context, name string, status metav1.ConditionStatus, reason, message string) error {
	condition := metav1.Condition{
		Type: name, Status: status, Reason: reason, ObservedGeneration: w.object.GetGeneration(),
		Message: controllers.Truncate(message),
	}
	return w.writeStatus(ctx, meta.SetStatusCondition(w.conditions, condition))
}

func (w tenantWriter[T]) writeStatus(ctx context.Context, hasChanged bool) error {
	summaryChanged, err := w.summarize(ctx)
	if err != nil || !hasChanged && !summaryChanged {
		return err
	}
	written, err := w.client.UpdateStatus(ctx, w.object, metav1.UpdateOptions{})
	if err == nil {
		w.object.SetResourceVersion(written.GetResourceVersion())
	}
	return err
}

func needsSetUp(tenant *tenants.Tenant) bool {
	return tenant.Phase == tenants.Initializing && !tenant.IsRefilling() || tenant.Phase == tenants.NotReady
}

// setUp makes the tenant Ready, or says in that condition why it is not.
// It calls initialize only for a tenant that has never been initialized.
func (w tenantWriter[T]) setUp(ctx context.Context, initialize func() error) error {
	if tenants.PhaseOf(w.object, *w.conditions) == tenants.Initializing {
		err := initialize()
		if err == nil {
			err = w.recordInitialized(ctx)
		}
		if err != nil {
			reason := "SetupFailed"
			if errors.As(err, &controllers.CostlyError{}) {
				reason = "TemplateFailed"
			}
			return errors.Join(err, w.setCondition(ctx, resourcemanager.ConditionReady, metav1.ConditionFalse, reason, err.Error()))
		}
	}
	return w.setCondition(ctx, resourcemanager.ConditionReady, metav1.ConditionTrue, "Ready", w.readyMessage)
}

func (w tenantWriter[T]) recordInitialized(ctx context.Context) error {
	return w.patch(ctx, clients.MetadataPatch{Annotations: map[string]string{tenants.InitializedAnnotation: string(w.object.GetUID())}})
}

// patch fails with a conflict if the tenant has changed since it was read.
func (w tenantWriter[T]) patch(ctx context.Context, patch clients.MetadataPatch) error {
	patch.ResourceVersion = w.object.GetResourceVersion()
	written, err := w.client.Patch(ctx, w.object.GetName(), types.MergePatchType, patch.JSON(), metav1.PatchOptions{})
	if err == nil {
		w.object.SetResourceVersion(written.GetResourceVersion())
	}
	return err
}

// cleanUp runs one pass of a deletion. With any error, the pass says what it still waits for.
func (w tenantWriter[T]) cleanUp(ctx context.Context, pass func() (left []string, outcome error)) error {
	const condition = resourcemanager.ConditionResourceCleanup
	if meta.FindStatusCondition(*w.conditions, condition) == nil {
		if err := w.setCondition(ctx, condition, metav1.ConditionTrue, resourcemanager.ReasonCleanupStarted, "deleting everything inside"); err != nil {
			return err
		}
	}
	left, err := pass()
	waitingFor := deletion.WaitingFor(left...)
	if errors.Is(err, controllers.ErrUnfinished) {
		return err
	}
	if err != nil {
		if !controllers.IsWaiting(err) {
			waitingFor = strings.TrimPrefix(waitingFor+"; "+err.Error(), "; ")
		}
		return cmp.Or(w.setCondition(ctx, condition, metav1.ConditionTrue, resourcemanager.ReasonCleanupAwaitingCompletion, waitingFor), err)
	}
	if err := w.setCondition(ctx, condition, metav1.ConditionFalse, resourcemanager.ReasonCleanupComplete, "nothing is left"); err != nil {
		return err
	}
	return w.patch(ctx, clients.MetadataPatch{Finalizers: clients.Without(w.object.GetFinalizers(), w.finalizer)})
}

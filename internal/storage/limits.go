package storage

import (
	"context"
	"fmt"
	"net/http"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/tenantplane/tenantplane/internal/kinds"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// The annotations on a Project or an Organization that override the limits.
	maxObjectsAnnotation = tenants.ReservedPrefix + "max-objects-per-kind"
	maxBytesAnnotation   = tenants.ReservedPrefix + "max-bytes"
	// MaxProjectsAnnotation overrides the limit on an organization's projects.
	MaxProjectsAnnotation = tenants.ReservedPrefix + "max-projects"

	// Further than this from a limit, the mirror's lag cannot matter and no object is measured.
	nearObjects = 100
	nearBytes   = 16 << 20

	// bookkeepingBytes lets a full project delete objects and drop finalizers, which
	// adds timestamps and managed fields.
	bookkeepingBytes = 1 << 10
)

// Limits cap what one tenant stores.
type Limits struct {
	// ObjectsPerKind and Bytes cap a project.
	ObjectsPerKind, Bytes int64
	// OrganizationGrants caps an organization's Roles, and its RoleBindings. Bytes caps both together.
	OrganizationGrants int64
}

// ValidateOverrides reports a limit annotation that cannot be read.
func ValidateOverrides(annotations map[string]string) error {
	for _, name := range []string{maxObjectsAnnotation, maxBytesAnnotation, MaxProjectsAnnotation} {
		if _, err := Override(annotations, name, 0); err != nil {
			return err
		}
	}
	return nil
}

// Override returns the limit that an annotation sets, or else fallback.
func Override(annotations map[string]string, name string, fallback int64) (int64, error) {
	text, ok := annotations[name]
	if !ok {
		return fallback, nil
	}
	quantity, err := resource.ParseQuantity(text)
	if err != nil || quantity.Sign() < 0 {
		return fallback, fmt.Errorf("annotation %s is %q, but must be a quantity such as 5000 or 1Gi", name, text)
	}
	return quantity.Value(), nil
}

// allowance is what one tenant may store of one resource.
type allowance struct {
	account        scope.Scope
	objects, bytes int64
}

// allowanceFor reports false for a write that no limit applies to.
func (s *projectStore) allowanceFor(ctx context.Context, tenant scope.Scope) (allowance, bool) {
	if caller, _ := request.UserFrom(ctx); caller == nil || tenants.IsServer(caller) {
		return allowance{}, false
	}
	a := allowance{account: tenant, objects: s.tenancy.Limits.ObjectsPerKind, bytes: s.tenancy.Limits.Bytes}
	if tenant.Type != scope.Project {
		organization, ok := tenants.OrganizationOf(request.NamespaceValue(ctx))
		if !ok || s.resource != kinds.Roles && s.resource != kinds.RoleBindings {
			return allowance{}, false
		}
		a.account, a.objects = scope.ForOrganization(organization), s.tenancy.Limits.OrganizationGrants
	}
	if owner := s.tenancy.Current(a.account); owner != nil {
		// Admission has refused unreadable values.
		a.objects, _ = Override(owner.Annotations, maxObjectsAnnotation, a.objects)
		a.bytes, _ = Override(owner.Annotations, maxBytesAnnotation, a.bytes)
	}
	return a, true
}

func (s *projectStore) checkRoomFor(ctx context.Context, tenant scope.Scope, obj runtime.Object) error {
	a, limited := s.allowanceFor(ctx, tenant)
	if !limited {
		return nil
	}
	if used, bytes := s.tenancy.Usage.Totals(a.account, s.resource); used.Objects+nearObjects < a.objects && bytes+nearBytes < a.bytes {
		return nil
	}
	size, err := s.sizeOf(obj)
	if err != nil {
		return err
	}
	return s.checkFits(ctx, a, 1, size)
}

// growthCheck returns a check of what an update turns existing into.
func (s *projectStore) growthCheck(ctx context.Context, tenant scope.Scope, existing runtime.Object) func(runtime.Object) error {
	a, limited := s.allowanceFor(ctx, tenant)
	if _, bytes := s.tenancy.Usage.Totals(a.account, s.resource); !limited || bytes+nearBytes < a.bytes {
		return func(runtime.Object) error { return nil }
	}
	before := existing.DeepCopyObject()
	return func(after runtime.Object) error {
		sizeBefore, err := s.sizeOf(before)
		if err != nil {
			return err
		}
		sizeAfter, err := s.sizeOf(after)
		if err != nil {
			return err
		}
		growth := sizeAfter - sizeBefore
		if growth <= 0 || growth <= bookkeepingBytes && movesTowardDeletion(before.(metav1.Object), after.(metav1.Object)) {
			return nil
		}
		return s.checkFits(ctx, a, 0, growth)
	}
}

func movesTowardDeletion(before, after metav1.Object) bool {
	return after.GetDeletionTimestamp() != nil &&
		(before.GetDeletionTimestamp() == nil || len(after.GetFinalizers()) < len(before.GetFinalizers()))
}

func (s *projectStore) checkFits(ctx context.Context, a allowance, moreObjects, moreBytes int64) error {
	if _, err := s.tenancy.Source.Mirror.CatchUp(ctx); err != nil {
		return err
	}
	const advice = "delete something, or ask the platform's operators to raise it"
	switch used, bytes := s.tenancy.Usage.Totals(a.account, s.resource); {
	case moreObjects > 0 && used.Objects+moreObjects > a.objects:
		return apistatus.Errorf(http.StatusForbidden, "%s has reached its limit of %d %s (%s): %s",
			a.account, a.objects, s.resource, maxObjectsAnnotation, advice)
	case bytes+moreBytes > a.bytes:
		return apistatus.Errorf(http.StatusForbidden, "%s stores %d bytes, and %d more would pass its limit of %d (%s): %s",
			a.account, bytes, moreBytes, a.bytes, maxBytesAnnotation, advice)
	}
	return nil
}

func (s *projectStore) sizeOf(obj runtime.Object) (int64, error) {
	encoded, err := runtime.Encode(s.codec, obj)
	return int64(len(encoded)), err
}

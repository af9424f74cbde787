package tenants

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/tenantplane/tenantplane/internal/request/budget"
)

// The annotations on a Project or an Organization that override a limit. Each budget has one too.
const (
	MaxObjectsAnnotation    = ReservedPrefix + "max-objects-per-kind"
	MaxBytesAnnotation      = ReservedPrefix + "max-bytes"
	MaxTotalBytesAnnotation = ReservedPrefix + "max-total-bytes"
	MaxProjectsAnnotation   = ReservedPrefix + "max-projects"
	MaxRulesAnnotation      = ReservedPrefix + "max-rules-per-subject"
)

// storageAnnotations may be zero, which lets a tenant store nothing more.
var storageAnnotations = []string{MaxObjectsAnnotation, MaxBytesAnnotation, MaxTotalBytesAnnotation, MaxProjectsAnnotation}

var budgetAnnotations = func() (names [len(budget.Limits{})]string) {
	for kind := range names {
		names[kind] = budget.Kind(kind).Annotation()
	}
	return names
}()

// ValidateOverrides reports a limit's annotation that cannot be read.
func ValidateOverrides(annotations map[string]string) error {
	for _, name := range slices.Concat(storageAnnotations, budgetAnnotations[:], []string{MaxRulesAnnotation}) {
		if text, ok := annotations[name]; ok {
			if _, err := parseOverride(name, text); err != nil {
				return err
			}
		}
	}
	return nil
}

func parseOverride(name, text string) (int64, error) {
	quantity, err := resource.ParseQuantity(text)
	switch {
	case err != nil, quantity.Sign() < 0:
		return 0, fmt.Errorf("annotation %s is %q, but must be a quantity such as 5000 or 1Gi", name, text)
	case quantity.IsZero() && !slices.Contains(storageAnnotations, name):
		return 0, fmt.Errorf("annotation %s is %q, but must be more than zero", name, text)
	case quantity.CmpInt64(budget.Unlimited) > 0:
		return budget.Unlimited, nil
	default:
		return quantity.Value(), nil
	}
}

// Limit returns the limit that the tenant's annotation sets, or else fallback. The tenant may be nil.
func (t *Tenant) Limit(annotation string, fallback int64) int64 {
	if t == nil {
		return fallback
	}
	if text, ok := t.Annotations[annotation]; ok {
		if limit, err := parseOverride(annotation, text); err == nil {
			return limit
		}
	}
	return fallback
}

// Budgets returns limits, with the tenant's overrides.
func (t *Tenant) Budgets(limits budget.Limits) budget.Limits {
	for kind, annotation := range budgetAnnotations {
		limits[kind] = t.Limit(annotation, limits[kind])
	}
	return limits
}

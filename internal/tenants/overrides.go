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
	MaxCRDsAnnotation       = ReservedPrefix + "max-crds"
	MaxCRDBytesAnnotation   = ReservedPrefix + "max-crd-bytes"
	MaxCRDRulesAnnotation   = ReservedPrefix + "max-crd-rules"
	MaxPoliciesAnnotation   = ReservedPrefix + "max-admission-policies"
)

// storageAnnotations may be zero, which lets a tenant store nothing more.
var storageAnnotations = []string{
	MaxObjectsAnnotation, MaxBytesAnnotation, MaxTotalBytesAnnotation, MaxProjectsAnnotation,
	MaxCRDsAnnotation, MaxCRDBytesAnnotation, MaxCRDRulesAnnotation, MaxPoliciesAnnotation,
}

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
	default:
		return valueOf(&quantity), nil
	}
}

// valueOf may be given a quantity that others share, and comparing would change it.
func valueOf(quantity *resource.Quantity) int64 {
	if own := quantity.DeepCopy(); own.CmpInt64(budget.Unlimited) <= 0 {
		return own.Value()
	}
	return budget.Unlimited
}

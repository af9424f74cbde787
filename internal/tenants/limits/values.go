package limits

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"

	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// Unlimited is a limit that nobody reaches, and that can be added to without overflow.
const Unlimited = math.MaxInt64 / 4

// InForce is the value that a limit has for one tenant.
type InForce struct {
	*Limit
	Value int64
	// Plan is the one that set it, if any did.
	Plan string
}

// Source says, for a refusal, where the value comes from.
func (f InForce) Source() string {
	if f.Plan == "" {
		return f.Annotation()
	}
	return f.Annotation() + ", set by the plan " + f.Plan
}

// Annotation is the one that overrides the limit, on a Project or an Organization.
func (l *Limit) Annotation() string { return l.annotation }

// Parse reads the value of the limit's annotation.
func (l *Limit) Parse(text string) (int64, error) {
	quantity, err := resource.ParseQuantity(text)
	switch {
	case err != nil, quantity.Sign() < 0:
		return 0, fmt.Errorf("annotation %s is %q, but must be a quantity such as 5000 or 1Gi", l.Annotation(), text)
	case quantity.IsZero() && l.Table == Budgets:
		return 0, fmt.Errorf("annotation %s is %q, but must be more than zero", l.Annotation(), text)
	default:
		return ValueOf(quantity), nil
	}
}

// ValueOf is at most Unlimited.
func ValueOf(quantity resource.Quantity) int64 {
	// Comparing would change a quantity that others may share.
	if copied := quantity.DeepCopy(); copied.CmpInt64(Unlimited) <= 0 {
		return copied.Value()
	}
	return Unlimited
}

// thousandths is the refusal of a quantity such as 256m, which would count as 1.
const thousandths = "must be a whole number: m means a thousandth, and Mi a mebibyte"

func isFraction(quantity resource.Quantity) bool {
	_, isWhole := quantity.AsScale(0)
	return !isWhole
}

// ValidateAnnotations reports the first of a tenant's new or changed overrides that cannot be meant.
func ValidateAnnotations(before, after map[string]string) error {
	for _, limit := range All {
		text, isSet := after[limit.Annotation()]
		if old, wasSet := before[limit.Annotation()]; !isSet || wasSet && old == text {
			continue
		}
		if _, err := limit.Parse(text); err != nil {
			return err
		}
		if isFraction(resource.MustParse(text)) {
			return fmt.Errorf("annotation %s is %q, but %s", limit.Annotation(), text, thousandths)
		}
	}
	return nil
}

// planFields has the index of each field of PlanLimits, by its name in JSON.
var planFields = func() map[string]int {
	indexes := map[string]int{}
	for field := range reflect.TypeFor[tenantplane.PlanLimits]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		indexes[name] = field.Index[0]
	}
	return indexes
}()

// In returns what a plan sets the limit to, or nil.
func (l *Limit) In(plan *tenantplane.Plan) *resource.Quantity {
	index, isPlanned := planFields[l.PlanField]
	if !isPlanned {
		return nil
	}
	field := reflect.ValueOf(&plan.Spec.Limits).Elem().Field(index).Interface()
	if count, _ := field.(*int64); count != nil {
		return resource.NewQuantity(*count, resource.DecimalSI)
	}
	size, _ := field.(*resource.Quantity)
	return size
}

// Defaults has each limit's value for a tenant that overrides nothing.
type Defaults map[*Limit]*resource.QuantityValue

// NewDefaults returns the table's own, which the flags then change.
func NewDefaults() Defaults {
	defaults := Defaults{}
	for _, limit := range All {
		format := resource.DecimalSI
		if limit.IsBytes {
			format = resource.BinarySI
		}
		defaults[limit] = &resource.QuantityValue{Quantity: *resource.NewQuantity(limit.Default, format)}
	}
	return defaults
}

// Of returns one limit's default.
func (d Defaults) Of(limit *Limit) int64 {
	return cmp.Or(ValueOf(d[limit].Quantity), Unlimited) // Validate lets only a budget be zero.
}

// AddFlags adds one for each limit.
func (d Defaults) AddFlags(flags *pflag.FlagSet) {
	for _, limit := range All {
		usage := "The limit on " + limit.Of
		if limit.Table == Budgets {
			usage += ", in one project, or 0 for none"
		}
		added := flags.VarPF(d[limit], limit.Flag, "", usage+".")
		added.DefValue = cmp.Or(limit.DefaultIs, added.DefValue)
	}
}

// Validate reports every flag that is out of range.
func (d Defaults) Validate() (err error) {
	for _, limit := range All {
		switch sign := d[limit].Sign(); {
		case sign < 0 && limit.Table == Budgets:
			err = errors.Join(err, fmt.Errorf("--%s must be zero or more", limit.Flag))
		case sign <= 0 && limit.Table != Budgets:
			err = errors.Join(err, fmt.Errorf("--%s must be more than zero", limit.Flag))
		case isFraction(d[limit].Quantity):
			err = errors.Join(err, fmt.Errorf("--%s %s", limit.Flag, thousandths))
		}
	}
	return err
}

package customers

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/types"
)

func TestPlansAsPeopleTypeThem(t *testing.T) {
	for name, test := range map[string]struct {
		body, refusal string
		as            types.PatchType
	}{
		"a clean one":           {body: "spec: {template: a, limits: {bytes: 10Mi, totalBytes: 1000, projects: 3, objects: {secrets: 0}}}"},
		"no spec":               {body: "spec:"},
		"a blank size":          {body: "spec:\n  limits:\n    bytes:\n", refusal: "spec.limits.bytes: Required value"},
		"a blank count":         {body: "spec: {limits: {objects: {secrets: }}}", refusal: "spec.limits.objects.secrets: Required value"},
		"a blank template":      {body: "spec: {template: }", refusal: "spec.template: Required value"},
		"megabytes":             {body: "spec: {limits: {bytes: 10MB}}", refusal: `spec.limits.bytes: Invalid value: "10MB": must be a size`},
		"an empty size":         {body: "spec: {limits: {watchBytes: ''}}", refusal: "spec.limits.watchBytes"},
		"a separator":           {body: "spec: {limits: {watches: '1,000'}}", refusal: "spec.limits.watches: Invalid value: \"1,000\": must be a whole number"},
		"a fraction":            {body: "spec: {limits: {projects: 1.5}}", refusal: "must be a whole number"},
		"a server-side apply":   {body: "spec: {limits: {bytes: }}", as: types.ApplyPatchType, refusal: "spec.limits.bytes"},
		"a patch that removes":  {body: `{"spec":{"limits":{"bytes":null}}}`, as: types.MergePatchType},
		"a patch in megabytes":  {body: `{"spec":{"limits":{"bytes":"1MB"}}}`, as: types.MergePatchType, refusal: "spec.limits.bytes"},
		"a JSON patch":          {body: `[{"op":"add","path":"/spec/limits/bytes","value":null}]`, as: types.JSONPatchType, refusal: "spec.limits.bytes"},
		"a JSON patch's remove": {body: `[{"op":"remove","path":"/spec/limits/bytes"}]`, as: types.JSONPatchType},
		"kubectl apply": {
			body: `{"metadata":{"annotations":{"kubectl.kubernetes.io/last-applied-configuration":"{\"spec\":{\"limits\":{\"bytes\":null}}}"}}}`,
			as:   types.StrategicMergePatchType, refusal: "spec.limits.bytes: Required value",
		},
	} {
		_, errs := checkTypedPlan([]byte(test.body), test.as)
		if test.refusal == "" {
			assert.Empty(t, errs, name)
		} else {
			assert.ErrorContains(t, errs.ToAggregate(), test.refusal, name)
		}
	}
}

package customers

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

const maxPlanBytes = 3 << 20

// CheckTypedPlans is the step that reads a Plan as it was typed. Once it is decoded, a blank limit looks like one that was
// left out, and a size that does not parse has lost its field's name.
func CheckTypedPlans(w http.ResponseWriter, req *http.Request, next request.Next) error {
	info := request.Info(req.Context())
	if info.APIGroup != kinds.Plans.Group || info.Resource != kinds.Plans.Resource || !slices.Contains([]string{"create", "update", "patch"}, info.Verb) {
		return next(w, req)
	}
	body, err := request.Body(req, maxPlanBytes)
	if err != nil {
		return err
	}
	mediaType, _, _ := strings.Cut(req.Header.Get("Content-Type"), ";")
	if name, errs := checkTypedPlan(body, types.PatchType(mediaType)); len(errs) > 0 {
		return apierrors.NewInvalid(schema.GroupKind{Group: kinds.Plans.Group, Kind: "Plan"}, cmp.Or(info.Name, name), errs)
	}
	return next(w, req)
}

// checkTypedPlan leaves a body that does not parse for upstream to refuse.
func checkTypedPlan(body []byte, mediaType types.PatchType) (name string, errs field.ErrorList) {
	if mediaType == types.JSONPatchType {
		var operations []struct {
			Op, Path string
			Value    json.RawMessage
		}
		_ = json.Unmarshal(body, &operations)
		for _, operation := range operations {
			if steps := strings.Split(operation.Path, "/"); len(steps) > 1 && steps[1] == "spec" && (operation.Op == "add" || operation.Op == "replace") {
				errs = append(errs, checkTyped(steps[1:], operation.Value, false)...)
			}
		}
		return "", errs
	}
	var plan struct {
		Metadata struct {
			Name        string
			Annotations map[string]string
		}
		Spec json.RawMessage
	}
	_ = yaml.Unmarshal(body, &plan)
	// In a merge patch, null removes a field. `kubectl apply` sends one, and with it the file that it was given.
	isMerge := mediaType == types.MergePatchType || mediaType == types.StrategicMergePatchType
	errs = checkTyped([]string{"spec"}, plan.Spec, isMerge)
	if file := plan.Metadata.Annotations[corev1.LastAppliedConfigAnnotation]; isMerge && len(errs) == 0 && file != "" {
		return checkTypedPlan([]byte(file), "")
	}
	return plan.Metadata.Name, errs
}

// checkTyped checks the value that was typed at a path, and all below it.
func checkTyped(path []string, value json.RawMessage, nullRemoves bool) (errs field.ErrorList) {
	at := field.NewPath(path[0], path[1:]...)
	var members map[string]json.RawMessage
	switch {
	case value == nil, string(value) == "null" && (nullRemoves || len(path) == 1):
		return nil
	case string(value) == "null":
		return field.ErrorList{field.Required(at, "it is blank: give it a value, or leave the line out")}
	case json.Unmarshal(value, &members) == nil:
		for _, name := range slices.Sorted(maps.Keys(members)) {
			errs = append(errs, checkTyped(append(slices.Clone(path), name), members[name], nullRemoves)...)
		}
		return errs
	}
	// A plan with this one value in it shows whether the value suits its field.
	alone := value
	for _, name := range slices.Backward(path) {
		alone, _ = json.Marshal(map[string]json.RawMessage{name: alone}) // It has just been parsed.
	}
	var wrongType *json.UnmarshalTypeError
	switch err := json.Unmarshal(alone, &tenantplane.Plan{}); {
	case err == nil:
		return nil
	case !errors.As(err, &wrongType):
		return field.ErrorList{field.Invalid(at, value, "must be a size such as 10Mi or 10M, with no B and no space")}
	case wrongType.Type.Kind() == reflect.Int64:
		return field.ErrorList{field.Invalid(at, value, "must be a whole number, with no quotes, unit or separator")}
	default:
		return field.ErrorList{field.Invalid(at, value, "must not be a "+wrongType.Value)}
	}
}

package router

import (
	"encoding/json"
	"math"
	"net/http"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/request"
)

// checkDefaults looks at a body before upstream decodes it, which is when defaults are added. Fairness has already read it into memory.
func checkDefaults(req *http.Request, defaults projectapis.Defaults) error {
	if req.ContentLength == 0 || defaults.PerItem == 0 || req.Method == http.MethodGet {
		return nil
	}
	body, err := request.Body(req, math.MaxInt64)
	if err != nil {
		return err
	}
	if strings.Contains(strings.ToLower(req.Header.Get("Content-Type")), string(types.JSONPatchType)) && copies(body) {
		return apierrors.NewBadRequest("a JSON patch cannot copy within an object whose CRD has defaults in a list or a map: use add instead")
	}
	// YAML's aliases copy too. What cannot be converted is counted as it is.
	if !json.Valid(body) {
		if converted, err := yaml.YAMLToJSON(body); err == nil {
			body = converted
		}
	}
	return defaults.Check(body)
}

func copies(body []byte) bool {
	operations, _ := jsonpatch.DecodePatch(body) // Upstream refuses one that does not decode.
	for _, operation := range operations {
		if operation.Kind() == "copy" {
			return true
		}
	}
	return false
}

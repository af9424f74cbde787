package backends

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	openapiv2 "github.com/google/gnostic-models/openapiv2"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kube-openapi/pkg/aggregator"
	"k8s.io/kube-openapi/pkg/handler3"
	"k8s.io/kube-openapi/pkg/openapiconv"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/util/proto"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/tenantplane/tenantplane/internal/kube/openapidoc"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	openAPIPublished apiregistrationv1.APIServiceConditionType = "OpenAPIPublished"
	// noSpec is the one reason for which an operator need not act.
	noSpec = "NoSpec"

	specEvery    = 5 * time.Second
	specTimeout  = 30 * time.Second
	maxSpecBytes = 32 << 20
)

// download is the last answer from one path. An empty body means that there is no spec.
type download struct {
	path, etag string
	body       []byte
}

func (b *backend) followOpenAPI(ctx context.Context) {
	v2, v3 := download{path: "/openapi/v2"}, download{path: "/openapi/v3" + versionPath(b.service)}
	var verdict *condition // On the last downloads.
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		// A dead backend keeps its last good spec, and is reported as unavailable already.
		if wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(context.Context) (bool, error) { return b.isAvailable(), nil }) != nil {
			return
		}
		if crd := b.OpenAPI.crdClaiming(b.service); crd != "" {
			b.OpenAPI.withdraw(b.service.Name)
			verdict = nil
			b.report(ctx, unmet(openAPIPublished, "Conflict", fmt.Errorf("the CRD %s claims the same group and version; delete one of them", crd)))
			return
		}
		changedV2, errV2 := b.refresh(ctx, &v2)
		changedV3, errV3 := b.refresh(ctx, &v3)
		if changedV2 || changedV3 || verdict == nil {
			verdict = new(b.publish(v2.body, v3.body))
		}
		if err := errors.Join(errV2, errV3); err == nil {
			b.report(ctx, *verdict)
		} else if b.Caller.probe(ctx, b.service) == nil {
			b.report(ctx, unmet(openAPIPublished, "FetchFailed", err))
		}
	}, specEvery)
}

func (b *backend) refresh(ctx context.Context, d *download) (changed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, specTimeout)
	defer cancel()
	response, err := b.Caller.Get(ctx, b.service, Request{Scope: scope.ForPlatform(), Path: d.path, ETag: d.etag})
	if err != nil {
		return false, fmt.Errorf("%s: %w", d.path, err)
	}
	defer response.Body.Close()
	var body []byte
	switch response.StatusCode {
	case http.StatusNotModified:
		return false, nil
	case http.StatusNotFound:
	case http.StatusOK:
		body, err = io.ReadAll(http.MaxBytesReader(nil, response.Body, maxSpecBytes))
		if err != nil {
			return false, fmt.Errorf("%s: %w", d.path, err)
		}
	default:
		return false, fmt.Errorf("%s answered %d", d.path, response.StatusCode)
	}
	changed = !bytes.Equal(body, d.body)
	d.body, d.etag = body, response.Header.Get("ETag")
	return changed, nil
}

// publish keeps the last good spec in place of a broken one.
func (b *backend) publish(v2JSON, v3JSON []byte) condition {
	if len(v2JSON)+len(v3JSON) == 0 {
		b.OpenAPI.withdraw(b.service.Name)
		return unmet(openAPIPublished, noSpec, errors.New("the backend publishes no OpenAPI"))
	}
	v2, v3, err := b.vet(v2JSON, v3JSON)
	if err == nil {
		err = b.OpenAPI.publish(b.service, v2, v3)
	}
	if err != nil {
		return unmet(openAPIPublished, "InvalidSpec", err)
	}
	return met(openAPIPublished, "Published", "the backend's OpenAPI is served")
}

// vet cuts a backend's specs down to its own paths, and tries on them whatever the
// merge and the clients will do later, where a failure would spoil everyone's document.
func (b *backend) vet(v2JSON, v3JSON []byte) (v2 []byte, v3 *spec3.OpenAPI, err error) {
	defer func() {
		// kube-openapi trusts its input, and this input comes from another process.
		if problem := recover(); problem != nil {
			err = fmt.Errorf("the spec cannot be processed: %v", problem)
		}
	}()
	if len(v2JSON) > 0 {
		var swagger *spec.Swagger
		v2, swagger, err = b.vetV2(v2JSON)
		if err != nil {
			return nil, nil, fmt.Errorf("OpenAPI v2: %w", err)
		}
		v3 = openapiconv.ConvertV2ToV3(swagger)
	}
	if len(v3JSON) > 0 {
		v3, err = b.vetV3(v3JSON)
		if err != nil {
			return nil, nil, fmt.Errorf("OpenAPI v3: %w", err)
		}
	}
	return v2, v3, nil
}

func (b *backend) ownPart(body []byte) ([]byte, error) {
	own := schema.GroupVersion{Group: b.service.Spec.Group, Version: b.service.Spec.Version}
	body, err := openapidoc.Filter(body,
		func(path string) bool { return strings.HasPrefix(path, versionPath(b.service)+"/") },
		func(gv schema.GroupVersion) bool { return gv == own })
	if err != nil {
		return nil, err
	}
	return body, openapidoc.CheckReferences(body)
}

func (b *backend) vetV2(body []byte) ([]byte, *spec.Swagger, error) {
	body, err := b.ownPart(body)
	if err != nil {
		return nil, nil, err
	}
	document, err := openapiv2.ParseDocument(body)
	if err != nil {
		return nil, nil, err
	}
	if _, err := proto.NewOpenAPIData(document); err != nil {
		return nil, nil, err
	}
	var swagger, trial spec.Swagger
	if err := errors.Join(swagger.UnmarshalJSON(body), trial.UnmarshalJSON(body)); err != nil {
		return nil, nil, err
	}
	// Upstream merges only paths that are new, so the trial starts with the definitions alone.
	trial.Paths = nil
	return body, &swagger, aggregator.MergeSpecsIgnorePathConflictRenamingDefinitionsAndParameters(&trial, &swagger)
}

func (b *backend) vetV3(body []byte) (*spec3.OpenAPI, error) {
	body, err := b.ownPart(body)
	if err != nil {
		return nil, err
	}
	if _, err := handler3.ToV3ProtoBinary(body); err != nil {
		return nil, err
	}
	var document spec3.OpenAPI
	return &document, json.Unmarshal(body, &document)
}

package fairness

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/tenantplane/tenantplane/internal/kube/jsonshape"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

const (
	// copiesPerWrite is about how many decoded copies of an object a write has at once.
	copiesPerWrite = 3
	// maxPatchDeepening bounds how much deeper a JSON patch's copies and moves could make an object.
	maxPatchDeepening = 4 * jsonshape.MaxDepth
)

// BodyLimits are checked before upstream sees a body, because working out its managed fields can take seconds.
// They refuse only what could never be stored. Admission checks the finished object.
type BodyLimits struct {
	// RequestBytes is the most that upstream reads, and StoredBytes the most that etcd takes.
	RequestBytes, StoredBytes int64
}

// withCheckedBody returns the request with its body in memory, and charged to its tenant.
func (l BodyLimits) withCheckedBody(req *http.Request, info *apirequest.RequestInfo) (*http.Request, error) {
	if req.ContentLength == 0 {
		return req, nil
	}
	body, err := l.read(req)
	if err != nil {
		return nil, err
	}
	shape, err := l.check(req.Context(), body, req.Header.Get("Content-Type"), kinds.IsBuiltInGroup(info.APIGroup))
	if err != nil {
		if !apierrors.IsTooManyRequests(err) {
			request.Budget(req.Context()).RefuseBody(req.Context())
		}
		return nil, err
	}
	if err := request.Hold(req.Context(), copiesPerWrite*shape.Heap); err != nil {
		return nil, err
	}
	checked := *req
	checked.Body = io.NopCloser(bytes.NewReader(body))
	return &checked, nil
}

func (l BodyLimits) read(req *http.Request) ([]byte, error) {
	ctx, expected := req.Context(), req.ContentLength
	if expected < 0 {
		expected = l.RequestBytes
	}
	if expected > l.RequestBytes {
		return nil, l.tooLong()
	}
	if err := request.Hold(ctx, expected); err != nil {
		return nil, err
	}
	resume := request.Pause(ctx)
	request.From(ctx).IsReadingBody.Store(true)
	body, err := io.ReadAll(io.LimitReader(req.Body, l.RequestBytes+1))
	request.From(ctx).IsReadingBody.Store(false)
	resume()
	switch {
	case ctx.Err() != nil:
		return nil, apierrors.NewTimeoutError("the request ended before it could start", 0)
	case err != nil:
		return nil, apierrors.NewBadRequest("cannot read the request's body: " + err.Error())
	case int64(len(body)) > l.RequestBytes:
		return nil, l.tooLong()
	}
	request.Budget(ctx).Release(expected - int64(len(body)))
	return body, nil
}

// tooLong has upstream's words.
func (l BodyLimits) tooLong() error {
	return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", l.RequestBytes))
}

func (l BodyLimits) check(ctx context.Context, body []byte, contentType string, isBuiltIn bool) (jsonshape.Shape, error) {
	// Upstream's PATCH reads the header this loosely, and accepts parameters that package mime would not.
	mediaType, _, _ := strings.Cut(contentType, ";")
	mediaType = strings.ToLower(strings.TrimSpace(mediaType))
	shape, err := shapeOf(ctx, body, mediaType)
	if err != nil {
		return shape, err
	}
	maxSize := l.StoredBytes
	if isBuiltIn {
		// These are stored as protobuf, which has no need of base64.
		maxSize = maxSize * 4 / 3
	}
	switch {
	case mediaType == string(types.JSONPatchType):
		return shape, checkJSONPatch(body)
	case shape.Depth > jsonshape.MaxDepth:
		return shape, tooDeep(shape.Depth)
	case shape.Size > maxSize:
		return shape, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("the object has %d bytes, and the limit is %d", shape.Size, maxSize))
	default:
		return shape, nil
	}
}

func tooDeep(depth int) error {
	return apierrors.NewBadRequest(fmt.Sprintf("the object is nested %d deep, and the limit is %d", depth, jsonshape.MaxDepth))
}

func shapeOf(ctx context.Context, body []byte, mediaType string) (jsonshape.Shape, error) {
	isCBOR, isYAML := strings.HasSuffix(mediaType, "cbor"), strings.HasSuffix(mediaType, "yaml") && !json.Valid(body)
	switch {
	case mediaType == runtime.ContentTypeProtobuf:
		return protobufShape(body), nil
	case !isCBOR && !isYAML:
		return jsonshape.Of(body), nil
	}
	// These two must be parsed to be measured.
	heap := jsonshape.MaxHeapPerByte * int64(len(body))
	if err := request.Hold(ctx, heap); err != nil {
		return jsonshape.Shape{}, err
	}
	defer request.Budget(ctx).Release(heap)
	parse := jsonshape.OfYAML
	if isCBOR {
		parse = cborShape
	}
	shape, err := parse(body)
	if err != nil {
		return shape, apierrors.NewBadRequest("cannot parse the request's body: " + err.Error())
	}
	return shape, nil
}

func cborShape(body []byte) (jsonshape.Shape, error) {
	var value any
	if err := direct.Unmarshal(body, &value); err != nil {
		return jsonshape.Shape{}, err
	}
	asJSON, err := json.Marshal(value)
	return jsonshape.Of(asJSON), err
}

// envelopes decodes into whatever type it is given, because its scheme is empty.
var envelopes = protobuf.NewSerializer(runtime.NewScheme(), runtime.NewScheme())

// protobufShape looks at the managed fields, which are the only free-form part of the kinds that a tenant can write.
func protobufShape(body []byte) jsonshape.Shape {
	shape := jsonshape.Shape{Size: int64(len(body)), Heap: 2 * int64(len(body))}
	if bytes.Count(body, []byte("{")) <= jsonshape.MaxDepth {
		return shape
	}
	var object metav1.PartialObjectMetadata
	_, _, _ = envelopes.Decode(body, nil, &object)
	shape.Depth = jsonshape.DepthOfManagedFields(object.ManagedFields)
	return shape
}

// checkJSONPatch is needed because a short, flat patch can make a deep object. Each copy can double its depth.
func checkJSONPatch(body []byte) error {
	var operations []struct {
		Path  string          `json:"path"`
		From  *string         `json:"from"`
		Value json.RawMessage `json:"value"`
	}
	// This decoder tells "path" from "PATH", as the one that applies the patch does.
	_ = utiljson.Unmarshal(body, &operations) // Upstream refuses a patch that is malformed.
	deepening := 0
	for _, operation := range operations {
		at := strings.Count(operation.Path, "/")
		if depth := at + jsonshape.Of(operation.Value).Depth; depth > jsonshape.MaxDepth {
			return tooDeep(depth)
		}
		if operation.From != nil {
			deepening += max(0, at-strings.Count(*operation.From, "/"))
		}
	}
	if deepening > maxPatchDeepening {
		return apierrors.NewBadRequest(fmt.Sprintf("the patch could leave the object nested %d levels deeper, and the limit is %d deep", deepening, jsonshape.MaxDepth))
	}
	return nil
}

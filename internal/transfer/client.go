package transfer

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// patientRetries lets a request wait out a tenant's write rate, at a second or more each.
	patientRetries = 300

	// A page should be about pageBytes, whatever the size of its objects.
	pageBytes          = 2 << 20
	firstPage, maxPage = 16, 500

	asJSON     = runtime.ContentTypeJSON
	asMetadata = asJSON + ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1," + asJSON
	asNames    = asJSON + ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1," + asJSON
)

// Client is one context of one server. It needs no discovery, so it reaches hidden kinds.
type Client struct{ *clients.Set }

// NewClient takes a config with no tenant's prefix, and returns a client at the platform.
func NewClient(platform *rest.Config) (Client, error) {
	config := rest.CopyConfig(platform)
	// The server's 429 sets the pace. Its warnings, of hidden kinds for example, would come once for each object.
	config.QPS, config.RateLimiter, config.ContentType, config.AcceptContentTypes = -1, nil, asJSON, asJSON
	config.WarningHandler, config.WarningHandlerWithContext = rest.NoWarnings{}, nil
	config.Wrap(clients.Around(addRetryAfter))
	set, err := clients.NewSet(config)
	return Client{Set: set}, err
}

// In returns the same caller in another context.
func (c Client) In(s scope.Scope) Client { return Client{Set: c.Set.In(s)} }

// addRetryAfter makes client-go back off after any 429, as it does only for one that says for how long.
func addRetryAfter(req *http.Request, next http.RoundTripper) (*http.Response, error) {
	response, err := next.RoundTrip(req)
	if err == nil && response.StatusCode == http.StatusTooManyRequests && response.Header.Get("Retry-After") == "" {
		response.Header.Set("Retry-After", "1")
	}
	return response, err
}

func (c Client) request(method string, kind Kind, namespace, name string) *rest.Request {
	resource, root := kind.groupResource(), "/apis"
	if resource.Group == "" {
		root = "/api"
	}
	request := c.Kube.CoreV1().RESTClient().Verb(method).AbsPath(root, resource.Group, kind.Version).MaxRetries(patientRetries).
		NamespaceIfScoped(namespace, namespace != "").Resource(resource.Resource)
	if name != "" {
		request.Name(name)
	}
	return request
}

// send returns the answer as an object. The request's body may be a map.
func send(ctx context.Context, request *rest.Request, accept string, body any) (*unstructured.Unstructured, error) {
	if body != nil {
		encoded, err := json.Marshal(body)
		if err != nil {
			return nil, err
		}
		request.Body(encoded)
	}
	answer := &unstructured.Unstructured{}
	_, err := read(ctx, request, accept, &answer.Object)
	return answer, err
}

func read(ctx context.Context, request *rest.Request, accept string, into any) (size int, _ error) {
	result := request.SetHeader("Accept", accept).Do(ctx)
	if err := result.Error(); err != nil {
		return 0, err
	}
	encoded, _ := result.Raw() // Its error is the one above.
	return len(encoded), utiljson.Unmarshal(encoded, into)
}

func (c Client) get(ctx context.Context, kind Kind, at id) (*unstructured.Unstructured, error) {
	return send(ctx, c.request(http.MethodGet, kind, at.namespace, at.name), asJSON, nil)
}

// listing is a paged list of one kind. With no revision, it is of the latest.
type listing struct {
	kind                        Kind
	namespace, revision, accept string
}

// each returns the revision of the list.
func (c Client) each(ctx context.Context, l listing, visit func(*unstructured.Unstructured) error) (revision string, _ error) {
	for limit, next := firstPage, ""; ; {
		request := c.request(http.MethodGet, l.kind, l.namespace, "").Param("limit", strconv.Itoa(limit))
		if next != "" {
			request.Param("continue", next)
		} else if l.revision != "" {
			request.Param("resourceVersion", l.revision).Param("resourceVersionMatch", string(metav1.ResourceVersionMatchExact))
		}
		var page struct {
			Metadata metav1.ListMeta  `json:"metadata"`
			Items    []map[string]any `json:"items"`
		}
		size, err := read(ctx, request, l.accept, &page)
		if err != nil {
			return "", err
		}
		for _, item := range page.Items {
			object := &unstructured.Unstructured{Object: item}
			object.SetGroupVersionKind(l.kind.GroupVersionKind())
			if err := visit(object); err != nil {
				return "", err
			}
		}
		if page.Metadata.Continue == "" {
			return page.Metadata.ResourceVersion, nil
		}
		limit, next = min(max(len(page.Items)*pageBytes/size, 1), 2*limit, maxPage), page.Metadata.Continue
	}
}

// refusalOf returns why the caller may not do something, or nothing if they may or the server will not say.
func (c Client) refusalOf(ctx context.Context, verb string, resource schema.GroupResource, namespace string) string {
	name, subresource, _ := strings.Cut(resource.Resource, "/")
	review, err := c.Kube.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: verb, Group: resource.Group, Resource: name, Subresource: subresource, Namespace: namespace,
		}},
	}, metav1.CreateOptions{})
	if err != nil || review.Status.Allowed {
		return ""
	}
	return cmp.Or(review.Status.Reason, "no role of yours allows it")
}

// Exists reports whether the client's tenant does. To a stranger none does: the server names no organization for it.
func (c Client) Exists(ctx context.Context) (bool, error) {
	review, err := c.Kube.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err != nil || len(review.Status.UserInfo.Extra[scope.OrganizationExtra]) > 0, err
}

// Organization returns that of the client's tenant, or nothing if the server will not say.
func (c Client) Organization(ctx context.Context) string {
	return strings.Join(c.whoAmI(ctx).Extra[scope.OrganizationExtra], "")
}

// whoAmI is empty if the server will not say.
func (c Client) whoAmI(ctx context.Context) authenticationv1.UserInfo {
	review, err := c.Kube.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return authenticationv1.UserInfo{}
	}
	return review.Status.UserInfo
}

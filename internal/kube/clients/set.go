package clients

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"k8s.io/apimachinery/pkg/api/validate/content"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Set is one caller's clients, in one context of one server.
type Set struct {
	*Tenantplane
	Kube  kubernetes.Interface
	Scope scope.Scope
	// Config has the context's URL.
	Config *rest.Config

	platform *rest.Config
	http     *http.Client
}

// NewSet takes a config with no tenant's prefix, and returns clients at the platform.
func NewSet(platform *rest.Config) (*Set, error) {
	platform = rest.CopyConfig(platform)
	platform.UserAgent = cmp.Or(platform.UserAgent, rest.DefaultKubernetesUserAgent())
	client, err := rest.HTTPClientFor(platform)
	if err != nil {
		return nil, err
	}
	return Set{Scope: scope.ForPlatform(), Config: platform, platform: platform, http: client}.connect(client)
}

func (s Set) connect(client *http.Client) (*Set, error) {
	var errs [2]error
	s.Kube, errs[0] = kubernetes.NewForConfigAndClient(s.Config, client)
	s.Tenantplane, errs[1] = newTenantplane(s.Config, client)
	return &s, errors.Join(errs[:]...)
}

// InvalidScopeError is the answer to every request for a tenant whose name cannot be one.
type InvalidScopeError struct{ error }

// In returns the same caller in another context, over the same connections.
func (s Set) In(at scope.Scope) *Set {
	s.Scope, s.Config = at, rest.CopyConfig(s.platform)
	client := s.http
	// Milo lets a project's name hold dots.
	if err := at.Validate(); err == nil || at.Type == scope.Project && len(content.IsDNS1123Subdomain(at.Name)) == 0 {
		s.Config.Host += at.Prefix()
	} else {
		refuse := Around(func(*http.Request, http.RoundTripper) (*http.Response, error) {
			return nil, InvalidScopeError{error: err}
		})
		client = &http.Client{Transport: refuse(nil)}
	}
	there, err := s.connect(client)
	utilruntime.Must(err) // All but the path has been accepted by NewSet.
	return there
}

// Around returns a wrapper for rest.Config.Wrap, which hands each request to send.
func Around(send func(req *http.Request, next http.RoundTripper) (*http.Response, error)) transport.WrapperFunc {
	return func(next http.RoundTripper) http.RoundTripper { return around{send: send, next: next} }
}

type around struct {
	send func(*http.Request, http.RoundTripper) (*http.Response, error)
	next http.RoundTripper
}

func (a around) RoundTrip(req *http.Request) (*http.Response, error) { return a.send(req, a.next) }

func (a around) WrappedRoundTripper() http.RoundTripper { return a.next }

// ReadJSON decodes an answer into any type, and needs no scheme.
func ReadJSON(ctx context.Context, request *rest.Request, into any) error {
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return err
	}
	body, _ := result.Raw() // Its error is the one above.
	return json.Unmarshal(body, into)
}

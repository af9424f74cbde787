package auth

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"gopkg.in/go-jose/go-jose.v2/jwt"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	kubeserviceaccount "k8s.io/kubernetes/pkg/serviceaccount"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Upstream validates a token with no request context, and passes on only its namespace
// claim. So in a project that claim is PROJECT/PROJECT-UID/NAMESPACE.
type namespaceClaim struct{ project, projectUID, namespace string }

func (c namespaceClaim) String() string { return c.project + "/" + c.projectUID + "/" + c.namespace }

func (c namespaceClaim) qualifiedNamespace() string { return c.project + "/" + c.namespace }

func parseNamespaceClaim(claim string) (namespaceClaim, bool) {
	parts := strings.Split(claim, "/")
	if len(parts) != 3 {
		return namespaceClaim{}, false
	}
	return namespaceClaim{project: parts[0], projectUID: parts[1], namespace: parts[2]}, true
}

// longLived is a little over a year, as a leap year is.
const longLived = 366 * 24 * time.Hour

// TokenIssuer binds the tokens that are requested in a project to that project.
type TokenIssuer struct {
	kubeserviceaccount.TokenGenerator
}

// GenerateToken edits the private claims as JSON, since their type is upstream's secret.
func (i TokenIssuer) GenerateToken(ctx context.Context, public *jwt.Claims, private any) (string, error) {
	if public.Expiry != nil && time.Until(public.Expiry.Time()) > longLived {
		warning.AddWarning(ctx, "", "this token lasts for over a year, and will outlive your own access: to end it, run `kubectl project rotate ACCOUNT`")
	}
	if request.Scope(ctx).Type == scope.Platform {
		return i.TokenGenerator.GenerateToken(ctx, public, private)
	}
	project, err := request.FindTenant(ctx)
	if project == nil || !project.Scope.IsProject() {
		return "", errors.Join(errors.New("tokens are issued only at the platform and in a project"), err)
	}
	_, name, err := serviceaccount.SplitUsername(public.Subject)
	if err != nil {
		return "", err
	}
	encoded, err := json.Marshal(private)
	if err != nil {
		return "", err
	}
	var edited map[string]any
	if err := json.Unmarshal(encoded, &edited); err != nil {
		return "", err
	}
	claim := namespaceClaim{project: project.Name, projectUID: string(project.UID), namespace: apirequest.NamespaceValue(ctx)}
	if err := unstructured.SetNestedField(edited, claim.String(), "kubernetes.io", "namespace"); err != nil {
		return "", err
	}
	qualified := *public
	qualified.Subject = serviceaccount.MakeUsername(claim.qualifiedNamespace(), name)
	return i.TokenGenerator.GenerateToken(ctx, &qualified, edited)
}

// WithProjectTokens checks a project's token against the project's UID, and takes the
// UID out of the user's name. It sits outside the token cache, so a token dies with its
// project at once.
func WithProjectTokens(next authenticator.Request, directory *directory.Directory) authenticator.Request {
	return authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		response, ok, err := next.AuthenticateRequest(req)
		if !ok || err != nil {
			return response, ok, err
		}
		u := response.User
		account, isAccount := strings.CutPrefix(u.GetName(), serviceaccount.ServiceAccountUsernamePrefix)
		namespace, name, _ := strings.Cut(account, serviceaccount.ServiceAccountUsernameSeparator)
		if !isAccount {
			return response, true, nil
		}
		claim, inProject := parseNamespaceClaim(namespace)
		if !inProject {
			return response, true, nil
		}
		project, err := directory.Lookup(req.Context(), scope.ForProject(claim.project))
		if apierrors.IsNotFound(err) || err == nil && string(project.UID) != claim.projectUID {
			return nil, false, nil // An error would be logged for every request.
		}
		if err != nil {
			return nil, false, err
		}
		groups := slices.DeleteFunc(slices.Clone(u.GetGroups()), IsServiceAccountGroup)
		return &authenticator.Response{Audiences: response.Audiences, User: &user.DefaultInfo{
			Name:   serviceaccount.MakeUsername(claim.qualifiedNamespace(), name),
			UID:    u.GetUID(),
			Groups: append(serviceaccount.MakeGroupNames(claim.qualifiedNamespace()), groups...),
			Extra:  u.GetExtra(),
		}}, true, nil
	})
}

// TokenGetter finds the objects that a token is bound to, in the token's own project.
type TokenGetter struct {
	// Client is routed by context. It must be set before the server runs.
	Client corev1client.CoreV1Interface
}

// getBound asks the mirror first, so that tokens keep working while etcd is away.
func getBound[T any](
	ctx context.Context, claimed string, get func(ctx context.Context, namespace string, opts metav1.GetOptions) (T, error),
) (T, error) {
	s, namespace := scope.ForPlatform(), claimed
	if claim, ok := parseNamespaceClaim(claimed); ok {
		s, namespace = scope.ForProject(claim.project), claim.namespace
	}
	ctx = scope.WithScope(ctx, s)
	object, err := get(ctx, namespace, metav1.GetOptions{ResourceVersion: "0"})
	if apierrors.IsNotFound(err) {
		return get(ctx, namespace, metav1.GetOptions{})
	}
	return object, err
}

// GetServiceAccount returns a token's account.
func (g *TokenGetter) GetServiceAccount(ctx context.Context, namespace, name string) (*corev1.ServiceAccount, error) {
	return getBound(ctx, namespace, func(ctx context.Context, namespace string, opts metav1.GetOptions) (*corev1.ServiceAccount, error) {
		return g.Client.ServiceAccounts(namespace).Get(ctx, name, opts)
	})
}

// GetSecret returns the Secret that a token is bound to.
func (g *TokenGetter) GetSecret(ctx context.Context, namespace, name string) (*corev1.Secret, error) {
	return getBound(ctx, namespace, func(ctx context.Context, namespace string, opts metav1.GetOptions) (*corev1.Secret, error) {
		return g.Client.Secrets(namespace).Get(ctx, name, opts)
	})
}

var errCannotBind = errors.New("a token can be bound only to a Secret here")

// GetPod always fails.
func (*TokenGetter) GetPod(context.Context, string, string) (*corev1.Pod, error) {
	return nil, errCannotBind
}

// GetNode always fails.
func (*TokenGetter) GetNode(context.Context, string) (*corev1.Node, error) { return nil, errCannotBind }

// GetValidatingWebhookConfiguration always fails.
func (*TokenGetter) GetValidatingWebhookConfiguration(context.Context, string) (*admissionregistrationv1.ValidatingWebhookConfiguration, error) {
	return nil, errCannotBind
}

// GetMutatingWebhookConfiguration always fails.
func (*TokenGetter) GetMutatingWebhookConfiguration(context.Context, string) (*admissionregistrationv1.MutatingWebhookConfiguration, error) {
	return nil, errCannotBind
}

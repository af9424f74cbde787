package restore

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/kube/inprocess"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// patientRetries lets a write wait out its tenant's write rate.
const patientRetries = 60

// server writes whatever brings a deleted tenant back, since nobody has a grant in one that is not served yet.
var server = &user.DefaultInfo{Name: user.APIServerUser, Groups: []string{user.SystemPrivilegedGroup, user.AllAuthenticated}}

type userKey struct{}

// Authenticator signs in the requests that a restore sends to the server's own handler. No request from the network can be one.
func Authenticator(next authenticator.Request) authenticator.Request {
	return authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		if writer, isSet := req.Context().Value(userKey{}).(user.Info); isSet {
			return &authenticator.Response{User: writer}, true, nil
		}
		return next.AuthenticateRequest(req)
	})
}

// writer sends requests through the whole handler chain, so that grants, budgets, limits and validation hold as for any other.
type writer struct {
	client *rest.RESTClient
	as     user.Info
}

func newWriter(handler http.Handler, as user.Info) (writer, error) {
	client, err := rest.UnversionedRESTClientFor(scope.RouteByContext(&rest.Config{
		Host: "http://restore", Transport: inprocess.Transport{Handler: handler}, UserAgent: "tenantplane", QPS: -1, WarningHandler: rest.NoWarnings{},
		DisableCompression: true, ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeJSON, NegotiatedSerializer: scheme.Codecs.WithoutConversion()},
	}))
	return writer{client: client, as: as}, err
}

func (w writer) send(ctx context.Context, r *rest.Request, at keys.Location, version string) error {
	root := "/apis"
	if at.Resource.Group == "" {
		root = "/api"
	}
	r.AbsPath(root, at.Resource.Group, version).NamespaceIfScoped(at.Namespace, at.Namespace != "").Resource(at.Resource.Resource).MaxRetries(patientRetries)
	if at.Name != "" {
		r.Name(at.Name)
	}
	// Nobody reads the answer, so it need only be small.
	r.SetHeader("Accept", runtime.ContentTypeJSON+";as=PartialObjectMetadata;g=meta.k8s.io;v=v1,"+runtime.ContentTypeJSON)
	return r.Do(context.WithValue(scope.WithScope(ctx, at.Scope()), userKey{}, w.as)).Error()
}

// put stores an object as it is. It creates one that has no resourceVersion.
func (w writer) put(ctx context.Context, at keys.Location, object *unstructured.Unstructured) error {
	ctx = request.WithPutback(ctx, putbackOf(at, object))
	// The server would work through them, only for the putback to replace the result.
	managed := object.GetManagedFields()
	object.SetManagedFields(nil)
	body, err := object.MarshalJSON()
	object.SetManagedFields(managed)
	if err != nil {
		return err
	}
	method := http.MethodPut
	if object.GetResourceVersion() == "" {
		method, at.Name = http.MethodPost, ""
	}
	return w.send(ctx, w.client.Verb(method).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body), at, object.GroupVersionKind().Version)
}

func (w writer) patch(ctx context.Context, at keys.Location, version string, patch []byte) error {
	return w.send(ctx, w.client.Patch(types.MergePatchType).Body(patch), at, version)
}

// remove deletes one object, and no later one of its name.
func (w writer) remove(ctx context.Context, at keys.Location, version string, uid types.UID) error {
	options, err := json.Marshal(metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(uid)), PropagationPolicy: new(metav1.DeletePropagationBackground)})
	if err != nil {
		return err
	}
	return clients.IgnoreNotFound(w.send(ctx, w.client.Delete().SetHeader("Content-Type", runtime.ContentTypeJSON).Body(options), at, version))
}

// putbackOf gives an object what upstream and admission have reset. The server works out the status of its own kinds afresh.
func putbackOf(at keys.Location, wanted *unstructured.Unstructured) request.Putback {
	isNew, managed, status := wanted.GetResourceVersion() == "", wanted.GetManagedFields(), wanted.Object["status"]
	provider, _, _ := unstructured.NestedString(wanted.Object, "status", "providerUID")
	return func(written runtime.Object) error {
		object := written.(metav1.Object)
		if isNew {
			object.SetUID(wanted.GetUID())
			object.SetCreationTimestamp(wanted.GetCreationTimestamp())
			object.SetGeneration(wanted.GetGeneration())
		}
		object.SetManagedFields(managed)
		object.SetAnnotations(wanted.GetAnnotations())
		switch typed := written.(type) {
		case *unstructured.Unstructured:
			delete(typed.Object, "status")
			if status != nil {
				typed.Object["status"] = runtime.DeepCopyJSONValue(status)
			}
		case *tenantplane.Enrollment:
			if string(typed.Status.ProviderUID) != provider {
				return apierrors.NewForbidden(at.Resource, at.Name, errors.New("the provider that it was for has gone"))
			}
		}
		return nil
	}
}

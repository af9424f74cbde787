package admission

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"

	"github.com/tenantplane/tenantplane/internal/admission/lanes"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// write is one request. With no old it is a create, and with no object a delete.
type write struct {
	in          scope.Scope
	by          user.Info
	resource    schema.GroupResource
	subresource string
	object, old runtime.Object
	options     runtime.Object
	// replaces makes an update a PUT, and not a patch.
	replaces bool
	// webhook changes the object where upstream's mutating plugins would.
	webhook func(metav1.Object)
}

type outcome struct {
	object   metav1.Object
	warnings []string
	err      error
}

func (o *outcome) AddWarning(_, text string) { o.warnings = append(o.warnings, text) }

// requireRefusal wants the write admitted if refusal is empty.
func (o *outcome) requireRefusal(t *testing.T, refusal string) {
	t.Helper()
	if refusal == "" {
		require.NoError(t, o.err)
	} else {
		require.ErrorContains(t, o.err, refusal)
	}
}

// admit runs the whole chain, mutation and then validation.
func (f fixture) admit(t *testing.T, w write) *outcome {
	upstream, err := lanes.New(func(lanes.Sources) (admission.Interface, error) {
		return Chain{Mutating: []Step{{Check: func(_ context.Context, a admission.Attributes) error {
			if w.webhook != nil {
				w.webhook(a.GetObject().(metav1.Object))
			}
			return nil
		}}}}, nil
	}, lanes.Sources{Informers: f.informers, Client: f.client}, f.Namespaces.Get)
	require.NoError(t, err)
	none := Chain{}
	f.CheckInGoodStanding = func(context.Context, string) error { return nil }
	chain := NewChain(f.Dependencies, Plugins{Platform: upstream, ProjectPolicies: none, ProjectDefinitions: none, Protection: none, HeldNames: none, Providers: none, SignUps: none})

	object, old := asDecoded(t, w.resource, w.object), asDecoded(t, w.resource, w.old)
	operation, subject := admission.Update, object
	if old == nil {
		operation = admission.Create
	} else if object == nil {
		operation, subject = admission.Delete, old
	}
	result := &outcome{object: subject.(metav1.Object)}
	name := result.object.GetName()
	if operation == admission.Delete {
		name = "" // As for each item of a delete-collection.
	}
	a := admission.NewAttributesRecord(object, old, schema.GroupVersionKind{}, result.object.GetNamespace(), name,
		w.resource.WithVersion("v1"), w.subresource, operation, w.options, false, w.by)
	verb := strings.ToLower(string(operation))
	if operation == admission.Update && !w.replaces {
		verb = "patch"
	}
	ctx := apirequest.WithRequestInfo(tenantstest.Context(t, f.Directory, w.in, w.by), &apirequest.RequestInfo{Verb: verb})
	request.From(ctx).Resource = resources.Resource{Listing: resources.Listing{GroupVersionResource: a.GetResource()}, CRD: tenantstest.CRD("Any", "v1"), GuardsStatus: true}
	ctx = warning.WithWarningRecorder(ctx, result)

	result.err = chain.Admit(ctx, a, nil)
	if result.err == nil {
		result.err = chain.Validate(ctx, a, nil)
	}
	return result
}

// asDecoded returns a copy of an object, unstructured if the CRD server would be the one to decode it.
func asDecoded(t *testing.T, resource schema.GroupResource, object runtime.Object) runtime.Object {
	if object == nil {
		return nil
	}
	if !kinds.IsShipped(resource) {
		return object.DeepCopyObject()
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	require.NoError(t, err)
	return &unstructured.Unstructured{Object: fields}
}

func TestWebhooksSeeTheTrueProjectOfAnObject(t *testing.T) {
	for in, want := range map[scope.Scope]string{projectA: "a", platform: ""} {
		seen := "nothing"
		newFixture(t).admit(t, write{
			in: in, by: alice, resource: kinds.Namespaces, object: tenantstest.In("theirs", &corev1.Namespace{ObjectMeta: named("team")}),
			webhook: func(object metav1.Object) { seen = object.GetAnnotations()[scope.ProjectAnnotation] },
		}).requireRefusal(t, "")
		assert.Equal(t, want, seen, in)
	}
}

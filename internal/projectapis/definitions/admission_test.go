package definitions

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
)

func TestKeepServersFields(t *testing.T) {
	crd := func(accepted string, isDeleting bool, finalizers ...string) *apiextensions.CustomResourceDefinition {
		made := &apiextensions.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Finalizers: finalizers}}
		made.Status.AcceptedNames.Plural = accepted
		if isDeleting {
			made.DeletionTimestamp = new(metav1.Now())
		}
		return made
	}
	const cleanup = apiextensions.CustomResourceCleanupFinalizer
	for name, test := range map[string]struct {
		caller       user.Info
		old          runtime.Object
		accepted     string
		hasFinalizer bool
	}{
		"a client's update":             {caller: tenantstest.User("alice"), old: crd("old", false, cleanup), accepted: "old", hasFinalizer: true},
		"a client's, during a deletion": {caller: tenantstest.User("alice"), old: crd("old", true, cleanup), accepted: "old", hasFinalizer: true},
		"a client's, after the cleanup": {caller: tenantstest.User("alice"), old: crd("old", true), accepted: "old"},
		"the server's":                  {caller: tenantstest.Server(), old: crd("old", true, cleanup), accepted: "sent"},
	} {
		sent := crd("sent", false)
		keepServersFields(admission.NewAttributesRecord(sent, test.old, schema.GroupVersionKind{}, "", "", kinds.CRDs.WithVersion("v1"), "status", admission.Update, nil, false, test.caller))
		assert.Equal(t, test.accepted, sent.Status.AcceptedNames.Plural, name)
		assert.Equal(t, test.hasFinalizer, slices.Contains(sent.Finalizers, cleanup), name)
	}
}

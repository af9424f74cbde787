package kinds_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

func TestWhoseAnObjectIs(t *testing.T) {
	for name, test := range map[string]struct {
		crd, annotation, object string
		own, unclaimed          bool
	}{
		"the user's":                {annotation: ".spec.user", object: "spec: {user: ann}", own: true},
		"another's":                 {annotation: ".spec.user", object: "spec: {user: ben}"},
		"nobody's yet":              {annotation: ".spec.user", object: "spec: {}", unclaimed: true},
		"not text":                  {annotation: ".spec.user", object: "spec: {user: [ann]}"},
		"a bad path":                {annotation: "spec.user", object: "spec: {user: ann}"},
		"a membership":              {crd: "organizationmemberships.resourcemanager.miloapis.com", object: "spec: {userRef: {name: ann}}", own: true},
		"an invitation":             {crd: "userinvitations.iam.miloapis.com", object: "status: {inviteeUser: {name: ann}}", own: true},
		"a contact":                 {crd: "contacts.notification.miloapis.com", object: "spec: {subject: {kind: User, name: ann}}", own: true},
		"another kind of ann":       {crd: "contacts.notification.miloapis.com", object: "spec: {subject: {kind: Team, name: ann}}"},
		"a public group":            {crd: "contactgroups.notification.miloapis.com", object: "spec: {visibility: public}", own: true},
		"a private group":           {crd: "contactgroups.notification.miloapis.com", object: "spec: {visibility: private}"},
		"a group that does not say": {crd: "contactgroups.notification.miloapis.com", object: "spec: {}"},
		"a group's member":          {crd: "contactgroupmemberships.notification.miloapis.com", object: "status: {username: ann}", own: true},
		"a removal from groups":     {crd: "contactgroupmembershipremovals.notification.miloapis.com", object: "status: {username: ann}", own: true},
	} {
		field, isNarrowed := kinds.UserFieldOf(crdNamed(test.crd, test.annotation))
		require.True(t, isNarrowed, name)
		var object map[string]any
		require.NoError(t, yaml.Unmarshal([]byte(test.object), &object))
		own, unclaimed := field.Judge(object, "ann")
		assert.Equal(t, []bool{test.own, test.unclaimed}, []bool{own, unclaimed}, name)
	}
	_, isNarrowed := kinds.UserFieldOf(crdNamed("contacts.example.com", ""))
	assert.False(t, isNarrowed)
}

func crdNamed(name, userField string) *apiextensionsv1.CustomResourceDefinition {
	crd := &apiextensionsv1.CustomResourceDefinition{}
	crd.Spec.Names.Plural, crd.Spec.Group, _ = strings.Cut(name, ".")
	if userField != "" {
		crd.Annotations = map[string]string{kinds.UserFieldAnnotation: userField}
	}
	return crd
}

package strangers

import (
	"testing"

	"github.com/stretchr/testify/assert"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestWhichPlatformRulesReachIntoAProject(t *testing.T) {
	for name, test := range map[string]struct {
		verb    string
		on      schema.GroupResource
		names   []string
		reaches bool
	}{
		"everything":         {verb: "*", on: schema.GroupResource{Group: "*", Resource: "*"}, reaches: true},
		"a kind of projects": {verb: "get", on: kinds.Secrets, reaches: true},
		"all customers":      {verb: "list", on: kinds.Organizations, reaches: true},
		"this project":       {verb: "get", on: kinds.Projects, names: []string{"web"}, reaches: true},
		"another project":    {verb: "get", on: kinds.Projects, names: []string{"db"}},
		"one's own object":   {verb: "get", on: schema.GroupResource{Group: "iam.miloapis.com", Resource: "users"}, names: []string{"web"}},
		"signing up":         {verb: "create", on: kinds.Organizations},
		"whoami":             {verb: "create", on: kinds.SelfSubjectReviews},
	} {
		rule := &rbacv1.PolicyRule{Verbs: []string{test.verb}, APIGroups: []string{test.on.Group}, Resources: []string{test.on.Resource}, ResourceNames: test.names}
		assert.Equal(t, test.reaches, reachesInto(scope.ForProject("web"), rule), name)
	}
}

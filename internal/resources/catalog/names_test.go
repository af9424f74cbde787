package catalog

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestNamed(t *testing.T) {
	known := BuiltIn()
	for _, name := range []string{"serviceaccounts.v1.iam.miloapis.com", "widgets.v1.a.example", "widgets.v2.b.example", "cm.v1.a.example"} {
		resource, _ := schema.ParseResourceArg(name)
		known = append(known, Resource{GroupVersionResource: *resource})
	}
	for typed, want := range map[string]string{
		"Secret":                           "[secrets]",
		" secrets.v1. ":                    "[secrets]",
		"sa":                               "[serviceaccounts]",
		"serviceaccounts":                  "[serviceaccounts]",
		"serviceaccounts.iam.miloapis.com": "[serviceaccounts.iam.miloapis.com]",
		"roles.rbac":                       "[roles.rbac.authorization.k8s.io]",
		"widgets":                          "[widgets.a.example widgets.b.example]",
		"widgets.v2.b.example":             "[widgets.b.example]",
		"cm":                               "[cm.a.example]",
		"secrts":                           "[]",
		"secrets.example":                  "[]",
	} {
		assert.Equal(t, want, fmt.Sprint(Named(typed, known)), typed)
	}
}

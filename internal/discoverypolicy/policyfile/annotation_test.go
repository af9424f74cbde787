package policyfile

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestParseParentContexts(t *testing.T) {
	both := []scope.Type{scope.Project, scope.User}
	for name, test := range map[string]struct {
		value   string
		want    ParentContexts
		visible []scope.Type
	}{
		"nothing shows it everywhere":           {value: " , ;", visible: Contexts},
		"commas and spaces":                     {value: " Project , User,", want: ParentContexts{Named: both}, visible: both},
		"semicolons":                            {value: "Project;User", want: ParentContexts{Named: both}, visible: both},
		"a wildcard does not spell out Project": {value: "*", want: ParentContexts{Any: true}, visible: Contexts},
		"a typo alone shows it nowhere":         {value: "project", want: ParentContexts{Unknown: []string{"project"}}},
		"a typo leaves the other words":         {value: "Project,Org,User", want: ParentContexts{Named: both, Unknown: []string{"Org"}}, visible: both},
	} {
		t.Run(name, func(t *testing.T) {
			parsed := ParseParentContexts(test.value)
			assert.Equal(t, test.want, parsed)
			assert.Equal(t, test.visible, parsed.Visible())
		})
	}
}

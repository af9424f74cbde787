package projectapis

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

func TestCheckColumns(t *testing.T) {
	for path, isAllowed := range map[string]bool{
		".spec.size": true,
		`.status.conditions[?(@.type=="Ready")].status`: true,
		`.metadata.labels['app\.example/name']`:         true,
		".spec.hosts[*].name":                           true,
		".spec['a','a']":                                false,
		".spec.list[0,0]":                               false,
		".spec.list[?(@['a','a']==1)]":                  false,
		"..name":                                        false,
		".a}{range .b[*]}{.c}{end":                      false,
		strings.Repeat(".a", 251):                       false,
	} {
		err := checkColumns([]apiextensionsv1.CustomResourceColumnDefinition{{JSONPath: path}})
		assert.Equal(t, isAllowed, err == nil, path)
	}
	assert.ErrorContains(t, checkColumns(make([]apiextensionsv1.CustomResourceColumnDefinition, 101)), "101 printer columns")
}

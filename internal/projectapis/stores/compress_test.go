package stores

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
)

func TestOnlyAProjectsCRDsAreCompressed(t *testing.T) {
	plain, transformer := bytes.Repeat([]byte("schema "), 1000), WithCompression(kinds.CRDs, nil)
	for key, isCompressed := range map[string]bool{
		"/registry/_own/web/apiextensions.k8s.io/customresourcedefinitions/a.b.c": true,
		"/registry/apiextensions.k8s.io/customresourcedefinitions/a.b.c":          false,
	} {
		stored, err := transformer.TransformToStorage(t.Context(), plain, value.DefaultContext(key))
		require.NoError(t, err)
		assert.Equal(t, isCompressed, bytes.HasPrefix(stored, gzipMagic), key)
		read, _, err := transformer.TransformFromStorage(t.Context(), stored, value.DefaultContext(key))
		require.NoError(t, err)
		assert.Equal(t, plain, read)
	}
}

func TestAProjectLearnsNothingOfOthersFromThePlatformsCRD(t *testing.T) {
	crd := &apiextensions.CustomResourceDefinition{}
	crd.Status.Conditions = []apiextensions.CustomResourceDefinitionCondition{
		{Type: kinds.ObjectsRemaining, Message: "waiting for x in Project other"}, {Type: apiextensions.Terminating, Message: "cannot delete x in other"},
	}
	hideOthersObjects(crd, keys.Location{})
	assert.Equal(t, []apiextensions.CustomResourceDefinitionCondition{{Type: apiextensions.Terminating}}, crd.Status.Conditions)
}

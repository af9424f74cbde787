package integration_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1beta1 "k8s.io/apimachinery/pkg/apis/meta/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestAListOfManyPagesIsOneAnswer(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"from memory": nil, "from etcd": {"--watch-cache=false"}} {
		t.Run(name, func(t *testing.T) {
			const objects = 12
			s := harness.Start(t, flags...)
			defineThings(t, s, refuseBadThings)
			a := s.Organization("acme", "alice").Project("a")
			storeLarge(a, configMaps, objects, 900_000)
			for i := range objects {
				a.Create(thingsV1, thing("v1", fmt.Sprint("o", i), "rows: ["+strings.Repeat("{a: 0},", 5000)+"]"))
			}
			paged := a.Get(configMaps + "?limit=100").Names()
			require.Len(t, paged, objects)

			for _, collection := range []string{configMaps, thingsV1, thingsV2} {
				whole := a.Get(collection)
				assert.Equal(t, paged, whole.Names())
				assert.Empty(t, whole.List().Continue)
				assert.JSONEq(t, a.Get(collection+"?limit=100&resourceVersionMatch=Exact&resourceVersion="+whole.List().ResourceVersion).Body, whole.Body)
				assert.Contains(t, gunzipped(t, a.With("Accept-Encoding", "gzip").Get(collection)), `"name":"o9"`)
				var table metav1.Table
				a.With("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").Get(collection).Into(&table)
				assert.Len(t, table.Rows, objects)
			}
			inProtobuf, err := a.Kube().CoreV1().ConfigMaps("default").List(t.Context(), metav1.ListOptions{})
			require.NoError(t, err)
			assert.Len(t, inProtobuf.Items, objects)
			rest := configMaps + "?continue=" + a.Get(configMaps+"?limit=1").List().Continue
			assert.Equal(t, paged[1:], a.Get(rest).Names())
			var names metav1beta1.PartialObjectMetadataList
			older := a.With("Accept", "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1beta1").Get(configMaps)
			var envelope runtime.Unknown
			require.NoError(t, envelope.Unmarshal([]byte(strings.TrimPrefix(older.Body, "k8s\x00"))))
			require.NoError(t, names.Unmarshal(envelope.Raw))
			assert.Len(t, names.Items, objects, "its metadata comes after its items")
			assert.Len(t, s.Admin.In(scope.ForAllProjects()).Get(configMaps).Names(), objects)

			a.Want(http.StatusOK, http.MethodDelete, thingsV1, "{apiVersion: v1, kind: DeleteOptions, dryRun: [All]}")
			assert.Len(t, a.Get(thingsV1).Names(), objects, "every page has the options")
			a.Delete(thingsV1 + "?fieldSelector=metadata.name!=o9")
			assert.Equal(t, []string{"o9"}, a.Get(thingsV1).Names())
		})
	}
}

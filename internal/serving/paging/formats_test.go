package paging

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"
	clientscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
)

func TestJoinedPagesDecodeAsTheWholeList(t *testing.T) {
	listOf := func(names ...string) *corev1.ConfigMapList {
		list := &corev1.ConfigMapList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMapList"}, ListMeta: metav1.ListMeta{ResourceVersion: "7"}}
		for _, name := range names {
			list.Items = append(list.Items, corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"items": "]}\n- a: 1\n\n", "number": "1", "rows": "<&\u2028>"},
			})
		}
		return list
	}
	for _, info := range append(clientscheme.Codecs.SupportedMediaTypes(), cbor.NewSerializerInfo(clientscheme.Scheme, clientscheme.Scheme)) {
		t.Run(info.MediaType, func(t *testing.T) {
			pages, served := [][]string{{"a", "b"}, {"c"}, {}, {"d"}, {}}, 0
			l := &list{request: httptest.NewRequest(http.MethodGet, "/", nil), pages: &request.Pages{}, nextRound: func() {}}
			l.handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				assert.NoError(t, info.Serializer.Encode(listOf(pages[served]...), w))
				served = (served + 1) % len(pages)
				l.pages.HasMore = served > 0
			})
			first, err := l.nextPage()
			require.NoError(t, err)
			var joined bytes.Buffer
			require.NoError(t, l.join(&joined, info.MediaType, first))

			decoded, err := runtime.Decode(info.StrictSerializer, joined.Bytes())
			require.NoError(t, err)
			whole := listOf("a", "b", "c", "d")
			assert.Equal(t, whole.ListMeta, decoded.(*corev1.ConfigMapList).ListMeta)
			assert.Equal(t, whole.Items, decoded.(*corev1.ConfigMapList).Items)
		})
	}
}

func TestAPageThatFailsNeverPassesForTheEnd(t *testing.T) {
	send := func(firstBytes int) *httptest.ResponseRecorder {
		l := &list{request: httptest.NewRequest(http.MethodGet, "/", nil), pages: &request.Pages{HasMore: true}, nextRound: func() {}}
		l.handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { apistatus.Write(w, apierrors.NewResourceExpired("")) })
		answer := httptest.NewRecorder()
		answer.Header().Set("Content-Type", runtime.ContentTypeJSON)
		l.send(answer, fmt.Appendf(nil, `{"kind":"List","items":[%q]}`, strings.Repeat("x", firstBytes)))
		return answer
	}
	assert.Equal(t, http.StatusGone, send(10).Code)
	assert.PanicsWithValue(t, http.ErrAbortHandler, func() { send(holdBack) })
}

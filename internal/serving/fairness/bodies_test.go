package fairness

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

func TestWhichBodiesAreRefused(t *testing.T) {
	nested := func(open, closing string, depth int) string {
		return strings.Repeat(open, depth) + "1" + strings.Repeat(closing, depth)
	}
	deep := nested(`{"a":`, "}", 300)
	var indented, doubling string
	for depth := range 300 {
		indented += strings.Repeat(" ", depth) + "a:\n"
	}
	for depth := 1; depth <= 128; depth++ {
		doubling += fmt.Sprintf(`{"op":"copy","from":"/a","path":%q},`, strings.Repeat("/a", depth))
	}
	var inProtobuf bytes.Buffer
	require.NoError(t, envelopes.Encode(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		ManagedFields: []metav1.ManagedFieldsEntry{{FieldsV1: metav1.NewFieldsV1(deep)}},
	}}, &inProtobuf))

	const asJSON, asYAML, asPatch = runtime.ContentTypeJSON, string(types.ApplyYAMLPatchType), string(types.JSONPatchType)
	for name, test := range map[string]struct {
		contentType, body, refusal string
		isBuiltIn                  bool
	}{
		"as deep as may be":          {contentType: asJSON, body: nested("[", "]", 256)},
		"deeper":                     {contentType: asJSON, body: nested("[", "]", 257), refusal: "nested 257 deep"},
		"with no type":               {body: deep, refusal: "nested 300 deep"},
		"brackets in a string":       {contentType: asJSON, body: `"\"` + strings.Repeat("{", 300) + `"`},
		"indented YAML":              {contentType: asYAML + "; charset=utf-8", body: indented, refusal: "nested 300 deep"},
		"YAML behind a stray quote":  {contentType: asYAML, body: `{q: 'x"', a: ` + nested("{a: ", "}", 300) + "}", refusal: "nested 301 deep"},
		"CBOR":                       {contentType: runtime.ContentTypeCBOR, body: strings.Repeat("\x81", 300) + "\x01", refusal: "nested 300 deep"},
		"managed fields in protobuf": {contentType: runtime.ContentTypeProtobuf, body: inProtobuf.String(), refusal: "nested 300 deep"},
		"a patch's value":            {contentType: asPatch, body: `[{"op":"add","path":"/a/b","value":` + nested("[", "]", 255) + "}]", refusal: "nested 257 deep"},
		"a patch's copies":           {contentType: asPatch, body: "[" + doubling + "{}]", refusal: "levels deeper"},
		"a patch's plain moves":      {contentType: asPatch, body: "[" + strings.Repeat(`{"op":"move","from":"/a/b","path":"/c/d"},`, 2000) + "{}]"},
		"too large":                  {contentType: asJSON, body: `"` + strings.Repeat("x", 30_000) + `"`, refusal: "the limit is 30000"},
		"large only in base64":       {contentType: asJSON, body: `"` + strings.Repeat("x", 39_000) + `"`, isBuiltIn: true},
		"large only in white space":  {contentType: asJSON, body: "{" + strings.Repeat(" \n", 30_000) + "}"},
		"large only in escapes":      {contentType: asJSON, body: `"` + strings.Repeat(`\u003c`, 20_000) + `"`},
		"malformed YAML":             {contentType: asYAML, body: "a: [\n\t", refusal: "cannot parse"},
		"a malformed type":           {contentType: asYAML + ";a=1;a=2", body: indented, refusal: "nested 300 deep"},
		"a few aliases":              {contentType: asYAML, body: "a: &x {k: v}\nb: [*x, *x]"},
		"large by its aliases":       {contentType: asYAML, body: "a: &x " + strings.Repeat("x", 1000) + "\nb: [" + strings.Repeat("*x,", 100) + "]", refusal: "the limit is 30000"},
		"an alias of itself":         {contentType: asYAML, body: "a: &x [*x]", refusal: "the limit is 30000"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := BodyLimits{StoredBytes: 30_000}.check(t.Context(), []byte(test.body), test.contentType, test.isBuiltIn)
			if test.refusal == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, test.refusal)
			}
		})
	}
}

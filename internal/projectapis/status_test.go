package projectapis

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestStatusFor(t *testing.T) {
	widget := names{Plural: "widgets", Singular: "widget", Kind: "Widget", ListKind: "WidgetList", ShortNames: []string{"w"}}
	gizmo := names{Plural: "gizmos", Singular: "gizmo", Kind: "Gizmo", ListKind: "GizmoList"}
	clashing := gizmo
	clashing.ShortNames = []string{"widget"}
	for name, test := range map[string]struct {
		kind          Kind
		siblingsGroup string
		facts         Facts
		accepted      names
		reasons       []string
	}{
		"free names":                 {kind: Kind{Requested: gizmo}, siblingsGroup: "a.example", accepted: gizmo, reasons: []string{"NoConflicts", "InitialNamesAccepted"}},
		"a name that is taken":       {kind: Kind{Requested: clashing}, siblingsGroup: "a.example", reasons: []string{"ShortNamesConflict", "NotAccepted"}},
		"taken in another group":     {kind: Kind{Requested: clashing}, siblingsGroup: "b.example", accepted: clashing, reasons: []string{"NoConflicts", "InitialNamesAccepted"}},
		"established, then clashing": {kind: Kind{Requested: clashing, Accepted: gizmo}, siblingsGroup: "a.example", accepted: gizmo, reasons: []string{"ShortNamesConflict", "InitialNamesAccepted"}},
		"the platform won the race":  {kind: Kind{Requested: gizmo}, siblingsGroup: "b.example", facts: Facts{PlatformHasGroup: true}, reasons: []string{"GroupConflict", "NotAccepted"}},
		"the platform came later": {
			kind: Kind{Requested: gizmo}, siblingsGroup: "a.example", facts: Facts{PlatformHasGroup: true},
			accepted: gizmo, reasons: []string{"NoConflicts", "InitialNamesAccepted", "PlatformServesGroup"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			kind := &test.kind
			kind.Resource = schema.GroupResource{Group: "a.example", Resource: "gizmos"}
			sibling := &Kind{Resource: schema.GroupResource{Group: test.siblingsGroup, Resource: "widgets"}, Accepted: widget}
			status := (&APIs{Kinds: []*Kind{kind, sibling}}).StatusFor(kind, test.facts)
			crd := &apiextensionsv1.CustomResourceDefinition{}
			crd.Status.Conditions = []condition{{Type: "Mine", Reason: "AClients"}, {Type: apiextensionsv1.Terminating, Reason: "Forged"}}
			require.False(t, status.IsShownBy(kind))

			status.ApplyTo(crd)
			var reasons []string
			for _, c := range crd.Status.Conditions {
				reasons = append(reasons, c.Reason)
			}
			assert.Equal(t, append(test.reasons, "AClients"), reasons)
			assert.Equal(t, test.accepted, crd.Status.AcceptedNames)
			require.NoError(t, kind.fillFrom(crd))
			assert.True(t, status.IsShownBy(kind))
		})
	}
}

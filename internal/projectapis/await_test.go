package projectapis

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestAwaitsNames(t *testing.T) {
	widget := names{Plural: "widgets", Singular: "widget", Kind: "Widget", ListKind: "WidgetList"}
	gizmo := names{Plural: "gizmos", Singular: "gizmo", Kind: "Gizmo", ListKind: "GizmoList"}
	renamed, clashing := gizmo, gizmo
	renamed.ShortNames, clashing.ShortNames = []string{"g"}, []string{"widget"}
	for name, test := range map[string]struct {
		kind  Kind
		group string
		want  bool
	}{
		"new":                        {kind: Kind{Requested: gizmo}, group: "a.example", want: true},
		"renamed":                    {kind: Kind{Requested: renamed, Accepted: gizmo}, group: "a.example", want: true},
		"established":                {kind: Kind{Requested: gizmo, Accepted: gizmo}, group: "a.example"},
		"a name that is taken":       {kind: Kind{Requested: clashing}, group: "a.example"},
		"established, then clashing": {kind: Kind{Requested: clashing, Accepted: gizmo}, group: "a.example"},
		"in the platform's group":    {kind: Kind{Requested: gizmo}, group: "platform.example"},
		"being deleted":              {kind: Kind{Requested: gizmo, IsDeleting: true}, group: "a.example"},
		"unreadable":                 {kind: Kind{Problem: errors.New("corrupt")}, group: "a.example"},
	} {
		t.Run(name, func(t *testing.T) {
			test.kind.Resource = schema.GroupResource{Group: test.group, Resource: "gizmos"}
			sibling := &Kind{Resource: schema.GroupResource{Group: "a.example", Resource: "widgets"}, Requested: widget, Accepted: widget}
			apis := &APIs{Kinds: []*Kind{&test.kind, sibling}}
			assert.Equal(t, test.want, apis.awaitsNames(func(group string) bool { return group == "platform.example" }))
		})
	}
}

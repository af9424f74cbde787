package transfer

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
)

func TestCheckPlacement(t *testing.T) {
	snapshot := NewSnapshotInMemory(1 << 20)
	require.NoError(t, addAll(t, snapshot, `{apiVersion: v1, kind: Namespace, metadata: {name: right}}
{apiVersion: v1, kind: Namespace, metadata: {name: wrong, namespace: default}}
{apiVersion: v1, kind: Secret, metadata: {name: wrong}}
{apiVersion: example.com/v1, kind: Widget, metadata: {name: right, namespace: default}}
{apiVersion: example.com/v1, kind: Widget, metadata: {name: wrong}}
{apiVersion: example.com/v1, kind: Gadget, metadata: {name: right}}`))
	i, err := newImport(snapshot, Client{Set: &clients.Set{}}, ImportOptions{})
	require.NoError(t, err)
	c := &check{Import: i}
	c.checkPlacement()
	assert.ElementsMatch(t, []string{
		`namespaces "default/wrong" can be in no namespace: remove its metadata.namespace`,
		`secrets "wrong" has no metadata.namespace`,
		`widgets.example.com "wrong" has no metadata.namespace`,
	}, c.blockers.Lines())
}

package integration_test

import (
	"fmt"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// operatorsCluster is a cluster as an operator sees it, with two customers who each have a namespace.
type operatorsCluster struct {
	operator       *harness.Client
	leaseNamespace string
	customers      [2]*harness.Client
	namespaces     [2]string
}

// onBothClusters runs one story on kube-apiserver, and on a flat cluster.
func onBothClusters(t *testing.T, story func(*testing.T, operatorsCluster)) {
	t.Run("kube-apiserver", func(t *testing.T) {
		admin := harness.StartKubeAPIServer(t).Admin
		admin.Create(harness.CRDs, referringWidgets)
		admin.AwaitBody("/apis", "example.com")
		admin.AwaitCode(http.StatusOK, allWidgets)
		for _, name := range []string{"a", "b", "operator"} {
			admin.Create(allNamespaces, named(name))
		}
		story(t, operatorsCluster{operator: admin, leaseNamespace: "operator", customers: [2]*harness.Client{admin, admin}, namespaces: [2]string{"a", "b"}})
	})
	t.Run("flat cluster", func(t *testing.T) {
		s := harness.Start(t)
		flat, acme := startFlat(t, s, flatSpec), s.Organization("acme", "alice")
		story(t, operatorsCluster{
			operator: flat.Client, leaseNamespace: flat.nameOf("vendor", "default"),
			customers: [2]*harness.Client{enrolledProject(acme, "a"), enrolledProject(acme, "b")}, namespaces: [2]string{"default", "default"},
		})
	})
}

// useWidgets is what each customer expects of an operator that is running.
func (c operatorsCluster) useWidgets(t *testing.T, name string) {
	for i, customer := range c.customers {
		customer.Create(widgetsIn(c.namespaces[i]), widgetWith(name, fmt.Sprint("size: ", i+1)))
	}
	for i, customer := range c.customers {
		widget, made := widgetsIn(c.namespaces[i])+"/"+name, coreIn(c.namespaces[i], "configmaps/"+name)
		built := customer.AwaitBody(widget, `"phase":"Built"`).Object()
		assert.Equal(t, []string{"example.com/widgets"}, built.Finalizers)
		first := customer.Get(made)
		assert.Equal(t, strconv.Itoa(i+1), first.Field("data", "size"))
		assert.Equal(t, built.UID, first.Object().OwnerReferences[0].UID)
		about := fmt.Sprintf("?fieldSelector=involvedObject.namespace=%s,involvedObject.name=%s", c.namespaces[i], name)
		customer.AwaitBody(coreIn(c.namespaces[i], "events"+about), fmt.Sprint("Built one of size ", i+1))

		customer.Patch(widget, "spec: {size: 9}")
		customer.AwaitBody(made, `"size":"9"`)
		customer.Delete(made)
		customer.AwaitBody(made, `"size":"9"`)
		customer.Delete(widget)
		customer.AwaitCode(http.StatusNotFound, widget)
		customer.AwaitCode(http.StatusNotFound, made)
	}
}

func TestAPlainOperatorWorksOnBothClusters(t *testing.T) {
	t.Parallel()
	onBothClusters(t, func(t *testing.T, c operatorsCluster) {
		start := func() *harness.Process {
			program := harness.Binary(t, "test/operators/plain")
			return harness.Spawn(t, exec.Command(program, "--kubeconfig", c.operator.Kubeconfig(), "--leader-election-namespace", c.leaseNamespace))
		}
		leader := start()
		c.useWidgets(t, "first")

		standby := start()
		harness.Until(t, "the standby", func() bool { return strings.Contains(standby.Logs(), "acquire leader lease") })
		assert.NotContains(t, standby.Logs(), "Starting workers")
		leader.Stop()
		c.useWidgets(t, "second")
		assert.NotContains(t, leader.Logs()+standby.Logs(), "Server rejected event")
	})
}

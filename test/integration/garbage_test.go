package integration_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/restmapper"
	"k8s.io/controller-manager/pkg/informerfactory"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/controller/garbagecollector"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// ownerGraph is ConfigMaps that own each other, of which one is then deleted.
type ownerGraph struct {
	name   string
	nodes  []graphNode
	victim int
	policy metav1.DeletionPropagation
}

type graphNode struct {
	owners []graphEdge
	held   bool
}

type graphEdge struct {
	owner  int
	blocks bool
}

// tangle is any graph, with cycles and with references that do and do not block.
func tangle(random *rand.Rand, size int) []graphNode {
	nodes := make([]graphNode, size)
	for i := range nodes {
		for owner := range nodes {
			if owner < i && random.IntN(i+1) <= 1 || owner > i && random.IntN(12) == 0 {
				nodes[i].owners = append(nodes[i].owners, graphEdge{owner: owner, blocks: random.IntN(2) == 0})
			}
		}
	}
	return nodes
}

// heldTree has finalizers, which stop a deletion half way. That state depends on a collector's order of work unless
// every reference blocks, and each object has only one owner that goes. So this is a tree under node 1, and node 0 stays.
func heldTree(random *rand.Rand, size int) []graphNode {
	nodes := make([]graphNode, size)
	for i := 2; i < size; i++ {
		nodes[i] = graphNode{held: random.IntN(3) == 0, owners: []graphEdge{{owner: 1 + random.IntN(i-1), blocks: true}}}
		if random.IntN(5) == 0 {
			nodes[i].owners = append(nodes[i].owners, graphEdge{owner: 0, blocks: true})
		}
	}
	return nodes
}

func randomGraph(random *rand.Rand, index int) ownerGraph {
	policies := []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground, metav1.DeletePropagationOrphan}
	g, size := ownerGraph{name: fmt.Sprint("g", index), policy: policies[index%len(policies)]}, 4+random.IntN(4)
	if index%2 == 0 {
		g.nodes, g.victim = heldTree(random, size), 1
	} else {
		g.nodes, g.victim = tangle(random, size), random.IntN(2)
	}
	return g
}

func (g ownerGraph) nameOf(node int) string { return fmt.Sprintf("%s-%d", g.name, node) }

// build adds the references last, as a cycle needs every UID first.
func (g ownerGraph) build(c *harness.Client) {
	var uids []types.UID
	for i, node := range g.nodes {
		body := named(g.nameOf(i))
		if node.held {
			body = held(g.nameOf(i))
		}
		uids = append(uids, c.Create(configMaps, body).Object().UID)
	}
	for i, node := range g.nodes {
		var references []string
		for _, edge := range node.owners {
			references = append(references, fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, name: %s, uid: %s, blockOwnerDeletion: %t}",
				g.nameOf(edge.owner), uids[edge.owner], edge.blocks))
		}
		if len(references) > 0 {
			c.Patch(configMaps+"/"+g.nameOf(i), "metadata: {ownerReferences: ["+strings.Join(references, ", ")+"]}")
		}
	}
}

// describeObjects gives a line for each ConfigMap, with all that a collector can change.
func describeObjects(c *harness.Client) (lines []string) {
	for _, item := range c.Get(configMaps).List().Items {
		var owners []string
		for _, reference := range item.OwnerReferences {
			owners = append(owners, reference.Name)
		}
		lines = append(lines, fmt.Sprintf("%s deleting=%t owners=%v finalizers=%v", item.Name, item.DeletionTimestamp != nil, owners, item.Finalizers))
	}
	return lines
}

// runUpstreamCollector returns once the collector has seen every ConfigMap that exists.
func runUpstreamCollector(t *testing.T, c *harness.Client) {
	ctx, client, metadataClient := klog.NewContext(t.Context(), klog.Logger{}), c.Kube(), metadata.NewForConfigOrDie(c.Config)
	factory := informerfactory.NewInformerFactory(informers.NewSharedInformerFactory(client, 0), metadatainformer.NewSharedInformerFactory(metadataClient, 0))
	started := make(chan struct{})
	close(started)
	mapper := restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(client.Discovery()))
	collector, err := garbagecollector.NewGarbageCollector(ctx, client, metadataClient, mapper, garbagecollector.DefaultIgnoredResources(), factory, started)
	require.NoError(t, err)
	go collector.Run(ctx, 4, time.Minute)
	go collector.Sync(ctx, client.Discovery(), time.Minute)

	// It takes objects in order, so it knows the rest by the time that it collects this.
	c.Create(configMaps, "metadata: {name: probe, ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: none, uid: none}]}")
	c.AwaitCode(http.StatusNotFound, configMaps+"/probe")
}

func TestGarbageIsCollectedAsUpstreamCollectsIt(t *testing.T) {
	t.Parallel()
	upstream := harness.StartKubeAPIServer(t).Admin
	upstream.AwaitCode(http.StatusOK, namespaces+"/default")
	s := harness.Start(t)
	ours := map[string]*harness.Client{"in a project": s.Organization("acme", "alice").Project("a"), "at the platform": s.Admin}
	everywhere := append(slices.Collect(maps.Values(ours)), upstream)

	random := rand.New(rand.NewPCG(2026, 12))
	var graphs []ownerGraph
	for i := range 48 {
		graphs = append(graphs, randomGraph(random, i))
		for _, c := range everywhere {
			graphs[i].build(c)
		}
	}
	runUpstreamCollector(t, upstream)
	last := describeObjects(upstream)
	agree := func() {
		before := len(last)
		harness.Eventually(t, func(t *assert.CollectT) {
			previous := last
			last = describeObjects(upstream)
			assert.Equal(t, previous, last, "upstream's collector has settled")
			assert.Less(t, len(last), before)
			for where, c := range ours {
				assert.Equal(t, last, describeObjects(c), where)
			}
		})
	}

	for _, c := range everywhere {
		for _, g := range graphs {
			c.Delete(configMaps + "/" + g.nameOf(g.victim) + "?propagationPolicy=" + string(g.policy))
		}
	}
	agree()
	assert.Contains(t, strings.Join(last, "\n"), metav1.FinalizerDeleteDependents, "some owner waits for a held dependent")

	for _, c := range everywhere {
		for _, item := range c.Get(configMaps).List().Items {
			if slices.Contains(item.Finalizers, hold) {
				c.With("Content-Type", "application/strategic-merge-patch+json").
					Patch(configMaps+"/"+item.Name, `{"metadata":{"$deleteFromPrimitiveList/finalizers":["`+hold+`"]}}`)
			}
		}
	}
	agree()
	assert.NotContains(t, strings.Join(last, "\n"), "deleting=true")
}

func TestDependentsGoWithTheCRDOfTheirOwner(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	a, widgets := s.Organization("acme", "alice").Project("a"), defineWidgets(s)
	a.Create(configMaps, dependentOf("dependent", a.Create(widgets, widget("name: owner")).Object()))
	deleteWithProjectsObjects(s, harness.CRDs+"/widgets.example.com")
	a.AwaitCode(http.StatusNotFound, configMaps+"/dependent")
}

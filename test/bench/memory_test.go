package bench_test

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const things = "/apis/example.com/v1/namespaces/default/things"

// defineThings defines a kind that keeps whatever it is given.
func (f *fleet) defineThings() {
	f.Admin.Create(harness.CRDs, `{metadata: {name: things.example.com}, spec: {group: example.com, scope: Namespaced, names: {kind: Thing, plural: things},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`)
	f.Admin.AwaitCode(http.StatusOK, things+"?resourceVersion=0")
	f.Admin.AwaitBody("/apis", "example.com")
}

func thing(name, spec string) string {
	return fmt.Sprintf(`{"apiVersion":"example.com/v1","kind":"Thing","metadata":{"name":%q},"spec":%s}`, name, spec)
}

func repeated(count int, item func(i int) string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = item(i)
	}
	return strings.Join(items, ",")
}

func (f *fleet) etcd() *clientv3.Client {
	etcd, err := etcdclient.New(storagebackend.TransportConfig{ServerList: []string{"unix://" + filepath.Join(f.Dir, "etcd.sock")}})
	require.NoError(f.b, err)
	f.b.Cleanup(func() { _ = etcd.Close() })
	return etcd.Client
}

// storedBytes adds up the values in etcd, so that every build is measured alike.
func (f *fleet) storedBytes(prefix string) (total float64) {
	stored, err := f.etcd().Get(f.b.Context(), prefix, clientv3.WithPrefix())
	require.NoError(f.b, err)
	for _, kv := range stored.Kvs {
		total += float64(len(kv.Value))
	}
	return total
}

// BenchmarkShapes stores about 20 MB of each shape in a project of its own, and lists it once.
func BenchmarkShapes(b *testing.B) {
	same := func(text string) func(int) string { return func(int) string { return text } }
	f := newFleet(b)
	f.defineThings()
	f.grow(0, 5)
	owner := f.project(4).Get(configMaps + "/x").Object()
	for project, shape := range []struct {
		name, collection, prefix string
		objects                  int
		body                     func(name string) string
	}{
		{name: "ConfigMaps of one 50 KB value", collection: configMaps, prefix: "configmaps", objects: 400, body: func(name string) string {
			return fmt.Sprintf(`{"metadata":{"name":%q},"data":{"k":%q}}`, name, strings.Repeat("x", 50_000))
		}},
		{name: "ConfigMaps of 2,000 short values", collection: configMaps, prefix: "configmaps", objects: 400, body: func(name string) string {
			return fmt.Sprintf(`{"metadata":{"name":%q},"data":{%s}}`, name, repeated(2000, func(i int) string { return fmt.Sprintf(`"k%d":"x"`, i) }))
		}},
		{name: "custom resources of 2,400 rows", collection: things, prefix: "example.com/things", objects: 400, body: func(name string) string {
			return thing(name, `{"rows":[`+repeated(2400, same(`{"a":1,"b":{"c":"x"}}`))+`]}`)
		}},
		{name: "tiny custom resources", collection: things, prefix: "example.com/things", objects: 19_000, body: func(name string) string { return thing(name, "1") }},
		{name: "tiny owned ConfigMaps", collection: configMaps, prefix: "configmaps", objects: 19_000, body: func(name string) string {
			return fmt.Sprintf(`{"metadata":{"name":%q,"ownerReferences":[{"apiVersion":"v1","kind":"ConfigMap","name":"x","uid":%q}]}}`, name, owner.UID)
		}},
	} {
		c, before := f.project(project), f.footprint()
		inParallel(f.b, 8, 0, shape.objects, func(i int) error {
			return want(http.StatusCreated, c.Do(http.MethodPost, shape.collection, shape.body(fmt.Sprint("o", i))))
		})
		c.Get(shape.collection)
		grown, stored := (f.footprint().liveKiB-before.liveKiB)*1024, f.storedBytes(fmt.Sprintf("/registry/%s/p%d/", shape.prefix, project))
		report("%-33s %5.1f MB stored, %5.2f bytes of heap for each", shape.name, stored/1e6, grown/stored)
	}
}

// BenchmarkHistory patches one key of a 1 MB ConfigMap.
func BenchmarkHistory(b *testing.B) {
	f := newFleet(b)
	f.grow(0, 1)
	c := f.project(0)
	c.Create(configMaps, fmt.Sprintf(`{"metadata":{"name":"large"},"data":{"large":%q}}`, strings.Repeat("x", 1_000_000)))
	before := f.footprint()
	for i := range 690 {
		c.Patch(configMaps+"/large", fmt.Sprintf(`{"data":{"small":"%d"}}`, i))
	}
	report("690 patches keep %.0f MiB", (f.footprint().liveKiB-before.liveKiB)/1024)
}

// BenchmarkCRDs installs 200 CRDs, and uses each once.
func BenchmarkCRDs(b *testing.B) {
	const crds = 200
	f := newFleet(b)
	f.grow(0, 1)
	before := f.footprint()
	for i := range crds {
		f.Admin.Create(harness.CRDs, harness.CRDManifest(fmt.Sprintf("g%d.example.com", i), "Widget", "Cluster", ""))
	}
	for i := range crds {
		f.project(0).AwaitCode(http.StatusOK, fmt.Sprintf("/apis/g%d.example.com/v1/widgets", i))
	}
	awaitIdle(f.b, f.Server)
	report("%.1f goroutines for each CRD", (f.footprint().goroutines-before.goroutines)/crds)
}

// BenchmarkOrganizationLimit fills one organization to just below its limit.
func BenchmarkOrganizationLimit(b *testing.B) {
	const projects, sample = 10_000, 200
	f := newFleet(b, fmt.Sprint("--max-projects-per-organization=", projects+1))
	organization := f.Organization("o0", "alice")
	create := func(from, to int) time.Duration {
		before := cpuOf(b, f.Process)
		inParallel(b, 8, from, to, func(i int) error {
			name := fmt.Sprint("p", i)
			return errors.Join(
				want(http.StatusCreated, organization.Do(http.MethodPost, harness.Projects, harness.Manifest("Project", name))),
				want(http.StatusOK, f.project(i).Do(http.MethodGet, configMaps, "")))
		})
		return (cpuOf(b, f.Process) - before) / time.Duration(to-from)
	}
	create(0, sample)
	first := create(sample, 2*sample)
	create(2*sample, projects-sample)
	late, last := create(projects-sample, projects-10), create(projects-10, projects)
	report("CPU to create a project: %v at first, %v near the limit, %v for the last ten; %v", first, late, last, f.footprint())
}

// BenchmarkUnpagedList lists custom resources that take sixty times their size when decoded, with no limit on the list.
func BenchmarkUnpagedList(b *testing.B) {
	spec := `{"rows":[` + repeated(12_500, func(int) string { return `{"a":0}` }) + `]}`
	for _, objects := range []int{110, 200, 800} {
		b.Run(fmt.Sprint(objects/10, "MB"), func(b *testing.B) {
			f := newFleet(b)
			f.defineThings()
			f.grow(0, 1)
			for i := range objects {
				f.project(0).Create(things, thing(fmt.Sprint("o", i), spec))
			}
			before, start := peakResidentMiB(b, f.Process), time.Now()
			listed := f.project(0).Get(things)
			took := time.Since(start)
			require.Len(b, listed.Names(), objects)
			report("listed in %.1f s; at most %d MiB resident before, and %d after", took.Seconds(), before, peakResidentMiB(b, f.Process))
		})
	}
}

package bench_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const (
	ownProjects, crdsEach = 1000, 5
	optIn                 = `{"metadata":{"labels":{"tenantplane.io/own-apis":"true"}}}`
	ownAPIsOn             = "--feature-gates=ProjectAPIs=true"
)

// crdOf defines Kind0, Kind1 and so on, with these properties in the spec.
func crdOf(group string, number int, properties string) string {
	return fmt.Sprintf(`{"metadata":{"name":"kind%[2]ds.%[1]s"},"spec":{"group":%[1]q,"scope":"Namespaced","names":{"kind":"Kind%[2]d","plural":"kind%[2]ds"},
"versions":[{"name":"v1","served":true,"storage":true,"subresources":{"status":{}},"schema":{"openAPIV3Schema":{"type":"object","properties":{
"status":{"type":"object","properties":{"phase":{"type":"string"}}},"spec":{"type":"object","properties":{%[3]s}}}}}}]}}`, group, number, properties)
}

// typicalProperties is about 12 KB of schema: 60 described fields, of which ten have a rule and ten a default. A variant makes it unlike any other.
func typicalProperties(variant int) string {
	return repeated(60, func(i int) string {
		extra := []string{`"x-kubernetes-validations":[{"rule":"self.size() < 100"}],`, `"default":"none",`, "", "", "", ""}[i%6]
		return fmt.Sprintf(`"field%d":{%s"type":"string","maxLength":200,"description":"Field %[1]d of variant %[3]d says how the operator sets up part %[4]x of the thing. `+
			`Leave it out for the usual value, which suits most installations."}`, i, extra, variant, sha256.Sum224([]byte{byte(i)}))
	})
}

func collectionOf(group string, number int) string {
	return fmt.Sprintf("/apis/%s/v1/namespaces/default/kind%ds", group, number)
}

func objectOf(group string, number int, spec string) string {
	return fmt.Sprintf(`{"apiVersion":"%s/v1","kind":"Kind%d","metadata":{"name":"x"},"spec":{%s}}`, group, number, spec)
}

func (f *fleet) optIn(projects int) {
	for i := 0; i < projects; i += projectsPerOrganization {
		f.Admin.Patch(fmt.Sprint(harness.Organizations, "/o", i/projectsPerOrganization), optIn)
	}
	f.project(projects-1).AwaitBody("/apis", "apiextensions.k8s.io")
}

// installEverywhere gives each project five CRDs, and one object of each.
func (f *fleet) installEverywhere(variantOf func(project int) int) {
	inParallel(f.b, 8, 0, ownProjects, func(i int) (err error) {
		for number := range crdsEach {
			err = errors.Join(err, want(http.StatusCreated, f.project(i).Do(http.MethodPost, harness.CRDs, crdOf("own.example", number, typicalProperties(variantOf(i))))))
		}
		for number := range crdsEach {
			f.project(i).AwaitCode(http.StatusOK, collectionOf("own.example", number))
			err = errors.Join(err, want(http.StatusCreated, f.project(i).Do(http.MethodPost, collectionOf("own.example", number), objectOf("own.example", number, ""))))
		}
		return err
	})
}

// BenchmarkOwnAPIs measures what projects' own CRDs cost.
func BenchmarkOwnAPIs(b *testing.B) {
	for name, variantOf := range map[string]func(int) int{"same": func(int) int { return 0 }, "different": func(project int) int { return project }} {
		b.Run(name, func(b *testing.B) {
			// The history would otherwise hold every CRD twice, up to its own flag's size.
			f := newFleet(b, ownAPIsOn, "--watch-history-bytes=1Mi")
			f.grow(0, ownProjects)
			f.optIn(ownProjects)
			awaitIdle(b, f.Server)
			before := f.footprint()
			f.installEverywhere(variantOf)
			awaitIdle(b, f.Server)
			after := f.footprint()
			report("before: %s", before)
			report("after:  %s; at most %d MiB resident", after, peakResidentMiB(b, f.Process))
			report("the CRDs and their objects add %.1f KiB of heap to a project; the cache counts %.0f MiB",
				(after.liveKiB-before.liveKiB)/ownProjects, f.Admin.Metric("tenantplane_own_apis_cache_bytes")/(1<<20))
		})
	}
	b.Run("requests", benchmarkOwnRequests)
	b.Run("not opted in", func(b *testing.B) {
		off, on := newFleet(b), newFleet(b, ownAPIsOn)
		offLoads := off.everydayLoads()
		for i, l := range on.everydayLoads() {
			cpu, _ := compare(b, 4, l.units,
				contender{processes: []*harness.Process{off.Process}, do: offLoads[i].do}, contender{processes: []*harness.Process{on.Process}, do: l.do})
			report("%-28s %v CPU with the gate on, against %v: %.2f", l.name, cpu[1], cpu[0], ratio(cpu[1], cpu[0]))
		}
	})
}

func benchmarkOwnRequests(b *testing.B) {
	const kinds = 21
	f := newFleet(b, ownAPIsOn)
	f.grow(0, 1)
	f.optIn(1)
	c := f.project(0)
	untilUsed := medianOf(b, kinds, func(number int) error {
		c.Create(harness.CRDs, crdOf("own.example", number, typicalProperties(number)))
		c.AwaitCode(http.StatusOK, collectionOf("own.example", number))
		return want(http.StatusCreated, c.Do(http.MethodPost, collectionOf("own.example", number), objectOf("own.example", number, "")))
	})
	f.Admin.Create(harness.CRDs, crdOf("platform.example", 0, typicalProperties(0)))
	c.AwaitCode(http.StatusOK, collectionOf("platform.example", 0))
	c.Create(collectionOf("platform.example", 0), objectOf("platform.example", 0, ""))

	var loads []load
	for _, group := range []string{"own.example", "platform.example"} {
		collection := collectionOf(group, 0)
		loads = append(loads,
			load{name: "get", units: 1000, do: func(int) error { return want(http.StatusOK, c.Do(http.MethodGet, collection+"/x", "")) }},
			load{name: "list", units: 1000, do: func(int) error { return want(http.StatusOK, c.Do(http.MethodGet, collection, "")) }},
			load{name: "patch", units: 300, do: func(int) error {
				return want(http.StatusOK, c.Do(http.MethodPatch, collection+"/x", fmt.Sprintf(`{"spec":{"field0":"%d"}}`, writes.Add(1))))
			}})
	}
	costs := cpuPerUnit(b, loads, f.Process)
	for i, l := range loads[:len(loads)/2] {
		report("%-5s %v CPU, against %v for a platform CRD: %.2f", l.name, costs[i], costs[i+len(loads)/2], ratio(costs[i], costs[i+len(loads)/2]))
	}

	f.restartTime()
	awaitIdle(b, f.Server)
	c.Get(configMaps)
	first := make([]time.Duration, kinds)
	for number := range first {
		first[number] = medianOf(b, 1, func(int) error {
			return want(http.StatusOK, c.Do(http.MethodGet, collectionOf("own.example", number)+"/x", ""))
		})
	}
	report("from creating a CRD to using it: %v; a kind's first request after a restart: %v, and at most %v", untilUsed, median(first), slices.Max(first))
}

// worstSchemas are each just under the limit of rules for one CRD, and together just under that for a project.
var worstSchemas = []func(variant int) string{worstRules, worstFields, worstCheckedFields, worstFields}

func worstRules(variant int) string {
	return `"list":{"type":"array","maxItems":60,"items":{"type":"integer"},"x-kubernetes-validations":[` + repeated(1980, func(i int) string {
		return fmt.Sprintf(`{"rule":"self.all(a, a != %d || a != %d)"}`, i+100, variant+5000)
	}) + `]}`
}

func worstFields(variant int) string {
	return repeated(23_800, func(i int) string { return fmt.Sprintf(`"f%d_%d":{"type":"string","maxLength":9}`, variant%10, i) })
}

func worstCheckedFields(variant int) string {
	return repeated(640, func(i int) string {
		return fmt.Sprintf(`"f%d":{"type":"integer","x-kubernetes-validations":[{"rule":"self != %d"}]}`, i, variant)
	})
}

// ownAPINuisances have the worst definitions that the default limits allow.
var ownAPINuisances = []nuisance{
	{name: "own-crd-compiles", prepare: func(l *loudTenant) func(context.Context) {
		l.optIn(len(l.projects))
		return l.repeat(4, func(ctx context.Context, c *harness.Client, i int) {
			properties := worstSchemas[i%len(worstSchemas)](i)
			discard(l.send(ctx, c, http.MethodPost, harness.CRDs+"?dryRun=All", crdOf("own.example", 0, properties)))
		})
	}},
	{name: "own-crd-uses", prepare: func(l *loudTenant) func(context.Context) {
		l.optIn(len(l.projects))
		for i, c := range l.projects {
			for number, properties := range worstSchemas {
				c.Create(harness.CRDs, crdOf("own.example", number, properties(i)))
				c.AwaitBody(fmt.Sprint(harness.CRDs, "/kind", number, "s.own.example"), "InitialNamesAccepted")
			}
		}
		list := `"list":[` + repeated(60, strconv.Itoa) + `]`
		return l.repeat(6, func(ctx context.Context, c *harness.Client, i int) {
			if number := i % (len(worstSchemas) + 1); number < len(worstSchemas) {
				discard(l.send(ctx, c, http.MethodPost, collectionOf("own.example", number)+"?dryRun=All", objectOf("own.example", number, list)))
			} else {
				discard(l.send(ctx, c, http.MethodGet, "/openapi/v2", ""))
			}
		})
	}},
	{name: "own-policies", prepare: func(l *loudTenant) func(context.Context) {
		l.optIn(len(l.projects))
		const policies, ten = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic", "[0,1,2,3,4,5,6,7,8,9]"
		checks := repeated(100, func(i int) string {
			return fmt.Sprintf(`{"expression":"%[1]s.all(a, %[1]s.all(b, %[1]s.all(c, a != %[2]d)))"}`, ten, i+10)
		})
		l.store(50, func(_ *harness.Client, i int) (string, string) {
			return policies + "ies", fmt.Sprintf(`{"metadata":{"name":"p%d"},"spec":{"validations":[%s],"matchConstraints":{"resourceRules":[
{"apiGroups":[""],"apiVersions":["v1"],"operations":["CREATE"],"resources":["configmaps"]}]}}}`, i, checks)
		})
		l.store(100, func(_ *harness.Client, i int) (string, string) {
			return policies + "ybindings", fmt.Sprintf(`{"metadata":{"name":"b%d"},"spec":{"policyName":"p%d","validationActions":["Deny"]}}`, i, i/2)
		})
		return l.ask(8, http.MethodPost, configMaps+"?dryRun=All", named("x"))
	}},
}

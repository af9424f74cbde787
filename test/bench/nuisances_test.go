package bench_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const (
	namespaces = "/api/v1/namespaces"
	rbac       = "/apis/rbac.authorization.k8s.io/v1"
)

// nuisance is a load that stays inside every limit on what a tenant stores.
type nuisance struct {
	name string
	// prepare stores what the load needs. The load runs until its context ends, or until it has nothing left to do.
	prepare func(*loudTenant) (load func(context.Context))
	// then, if set, measures something more afterwards.
	then func(*loudTenant)
}

// loudTenant is one organization. Each of its projects runs the whole load.
type loudTenant struct {
	*fleet
	projects        []*harness.Client
	served, refused atomic.Int64
}

// store creates objects in every project.
func (l *loudTenant) store(count int, object func(c *harness.Client, i int) (collection, body string)) {
	inParallel(l.b, 8, 0, count*len(l.projects), func(i int) error {
		c := l.projects[i%len(l.projects)]
		collection, body := object(c, i/len(l.projects))
		return want(http.StatusCreated, c.Do(http.MethodPost, collection, body))
	})
}

func (l *loudTenant) storeLarge(collection string, count, bytes int) {
	value := strings.Repeat("x", bytes)
	field := map[string]string{configMaps: "data", secrets: "stringData"}[collection]
	l.store(count, func(_ *harness.Client, i int) (string, string) {
		return collection, fmt.Sprintf(`{"metadata":{"name":"o%d"},%q:{"k":%q}}`, i, field, value)
	})
}

// perProject spreads twice a number of objects over many projects, where the whole number in each would take too long to store.
func (l *loudTenant) perProject(count int) int { return min(count, 2*count/len(l.projects)) }

// repeat returns a load in which workers in every project do something over and over.
func (l *loudTenant) repeat(workers int, do func(ctx context.Context, c *harness.Client, i int)) func(context.Context) {
	return func(ctx context.Context) {
		var running sync.WaitGroup
		for _, c := range l.projects {
			for worker := range workers {
				running.Go(func() {
					for i := worker; ctx.Err() == nil; i += workers {
						do(ctx, c, i)
					}
				})
			}
		}
		running.Wait()
	}
}

// send counts the answer, and returns its body unread. As client-go does, it waits a second after a 429.
func (l *loudTenant) send(ctx context.Context, c *harness.Client, method, path, body string) io.ReadCloser {
	response, err := c.Open(ctx, method, path, body) //nolint:bodyclose // The caller does.
	switch {
	case err != nil:
		return http.NoBody
	case response.StatusCode < http.StatusBadRequest:
		l.served.Add(1)
		return response.Body
	case response.StatusCode == http.StatusTooManyRequests:
		defer time.Sleep(time.Second)
	}
	l.refused.Add(1)
	discard(response.Body)
	return http.NoBody
}

func discard(body io.ReadCloser) {
	_, _ = io.Copy(io.Discard, body) // The load may have been stopped.
	_ = body.Close()
}

func (l *loudTenant) ask(workers int, method, path, body string) func(context.Context) {
	return l.repeat(workers, func(ctx context.Context, c *harness.Client, _ int) { discard(l.send(ctx, c, method, path, body)) })
}

func (l *loudTenant) overSlowLinks() {
	for i, c := range l.projects {
		l.projects[i] = c.OverSlowLink()
	}
}

// untilGone returns a load that deletes some paths in every project, and lasts until a list no longer shows some text.
func (l *loudTenant) untilGone(paths []string, list, text string) func(context.Context) {
	return func(ctx context.Context) {
		for _, path := range paths {
			for _, c := range l.projects {
				discard(l.send(ctx, c, http.MethodDelete, path, ""))
			}
		}
		for _, c := range l.projects {
			for ctx.Err() == nil && strings.Contains(c.DoContext(ctx, http.MethodGet, list, "").Body, text) {
				time.Sleep(200 * time.Millisecond)
			}
		}
	}
}

// fillNamespaces returns the namespaces' paths.
func (l *loudTenant) fillNamespaces(count, objects int, metadata string) (paths []string) {
	for i := range count {
		paths = append(paths, fmt.Sprint(namespaces, "/doomed-", i))
	}
	l.store(count, func(_ *harness.Client, i int) (string, string) { return namespaces, named(fmt.Sprint("doomed-", i)) })
	l.store(count*objects, func(_ *harness.Client, i int) (string, string) {
		return paths[i%count] + "/configmaps", fmt.Sprintf(`{"metadata":{"name":"o%d"%s}}`, i, metadata)
	})
	return paths
}

var nuisances = []nuisance{
	{name: "flood", prepare: func(l *loudTenant) func(context.Context) {
		l.storeLarge(configMaps, 50, 0)
		l.store(1, func(*harness.Client, int) (string, string) { return configMaps, named("x") })
		return l.repeat(256/len(l.projects), func(_ context.Context, c *harness.Client, i int) {
			if loads := readsAndWrites(c); loads[i%len(loads)].do(i) == nil {
				l.served.Add(1)
			}
		})
	}},
	{name: "large-lists", prepare: func(l *loudTenant) func(context.Context) {
		l.storeLarge(configMaps, 50, 50_000)
		return l.ask(256/len(l.projects), http.MethodGet, configMaps, "")
	}},
	{name: "large-writes", prepare: func(l *loudTenant) func(context.Context) {
		l.storeLarge(configMaps, 8, 1_000_000)
		return l.repeat(8, func(ctx context.Context, c *harness.Client, i int) {
			discard(l.send(ctx, c, http.MethodPatch, fmt.Sprint(configMaps, "/o", i%8), fmt.Sprintf(`{"data":{"small":"%d"}}`, i)))
		})
	}},
	{name: "slow-readers", then: timeShutdown, prepare: func(l *loudTenant) func(context.Context) {
		l.storeLarge(configMaps, 80, 100_000)
		l.overSlowLinks()
		return l.repeat(64, func(ctx context.Context, c *harness.Client, _ int) {
			body := l.send(ctx, c, http.MethodGet, configMaps, "")
			defer body.Close()
			for _, err := io.CopyN(io.Discard, body, 1000); err == nil && ctx.Err() == nil; _, err = io.CopyN(io.Discard, body, 1000) {
				time.Sleep(500 * time.Millisecond)
			}
		})
	}},
	{name: "heavy-lists", prepare: func(l *loudTenant) func(context.Context) {
		l.defineThings()
		spec := `{"rows":[` + repeated(2400, func(int) string { return `{"a":1,"b":{"c":"x"}}` }) + `]}`
		l.store(100, func(_ *harness.Client, i int) (string, string) { return things, thing(fmt.Sprint("o", i), spec) })
		return l.ask(8, http.MethodGet, things, "")
	}},
	{name: "many-watches", prepare: func(l *loudTenant) func(context.Context) {
		return l.repeat(4, func(ctx context.Context, c *harness.Client, _ int) {
			l.send(ctx, c, http.MethodGet, configMaps+"?watch=true", "") // The end of the load closes it.
		})
	}},
	{name: "unread-watches", prepare: func(l *loudTenant) func(context.Context) {
		l.storeLarge(secrets, 20, 700_000)
		l.overSlowLinks()
		return l.repeat(120, func(ctx context.Context, c *harness.Client, _ int) {
			defer l.send(ctx, c, http.MethodGet, secrets+"?watch=true", "").Close()
			<-ctx.Done()
		})
	}},
	{name: "deep-bodies", prepare: func(l *loudTenant) func(context.Context) {
		l.defineThings()
		return l.ask(8, http.MethodPost, things+"?dryRun=All", thing("deep", strings.Repeat(`{"a":`, 4000)+"1"+strings.Repeat("}", 4000)))
	}},
	{name: "many-rules", prepare: func(l *loudTenant) func(context.Context) {
		rules := repeated(20_000, func(i int) string { return fmt.Sprintf(`{"apiGroups":[""],"resources":["r%d"],"verbs":["get"]}`, i) })
		l.store(1, func(*harness.Client, int) (string, string) {
			return rbac + "/namespaces/default/roles", `{"metadata":{"name":"large"},"rules":[` + rules + `]}`
		})
		l.store(100, func(_ *harness.Client, i int) (string, string) {
			return rbac + "/namespaces/default/rolebindings",
				fmt.Sprintf("{metadata: {name: b%d}, roleRef: {kind: Role, name: large}, subjects: [{kind: User, name: alice}]}", i)
		})
		return l.ask(8, http.MethodPost, "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", `{"spec":{"namespace":"default"}}`)
	}},
	{name: "slow-webhook", prepare: func(l *loudTenant) func(context.Context) {
		l.registerSlowWebhook()
		// Lanes are shared by the namespaces of one name, so it takes a project for each value of the label.
		for i := len(l.projects); len(l.projects) > 1 && i < 24; i++ {
			l.projects = append(l.projects, l.organizationOf(i).Project(fmt.Sprint("p", i)))
		}
		for i, c := range l.projects {
			c.Patch(namespaces+"/default", fmt.Sprintf("metadata: {labels: {checked: v%d}}", i))
		}
		return l.ask(max(8, 64/len(l.projects)), http.MethodPost, configMaps+"?dryRun=All", named("x"))
	}},
	{name: "garbage", prepare: func(l *loudTenant) func(context.Context) {
		owners := map[*harness.Client]metav1.PartialObjectMetadata{}
		for _, c := range l.projects {
			owners[c] = c.Create(configMaps, named("owner")).Object()
		}
		l.store(l.perProject(6000), func(c *harness.Client, i int) (string, string) {
			return configMaps, ownedBy(owners[c], fmt.Sprint("o", i))
		})
		return l.untilGone([]string{configMaps + "/owner"}, configMaps+"?limit=1", "ownerReferences")
	}},
	{name: "namespaces", prepare: func(l *loudTenant) func(context.Context) {
		return l.untilGone(l.fillNamespaces(l.perProject(24), 250, ""), namespaces, "doomed")
	}},
	{name: "stuck-namespaces", then: measureIdle, prepare: func(l *loudTenant) func(context.Context) {
		return l.untilGone(l.fillNamespaces(l.perProject(500), 1, `,"finalizers":["example.com/hold"]`), namespaces+"/doomed-0", "doomed")
	}},
	{name: "at-the-limit", prepare: func(l *loudTenant) func(context.Context) {
		for i := range l.projects {
			l.Admin.Patch(fmt.Sprint(harness.Projects, "/p", i), "metadata: {annotations: {tenantplane.io/max-objects-per-kind: '5'}}")
		}
		return l.ask(60, http.MethodPost, configMaps, `{"metadata":{"generateName":"o"}}`)
	}},
}

// registerSlowWebhook makes a create take 1.5 seconds in any namespace with the label "checked".
func (l *loudTenant) registerSlowWebhook() {
	hook := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var review admissionv1.AdmissionReview
		if json.NewDecoder(req.Body).Decode(&review) == nil {
			time.Sleep(1500 * time.Millisecond)
			review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
			_ = json.NewEncoder(w).Encode(review) // The server may have hung up.
		}
	}))
	hook.Config.ErrorLog = log.New(io.Discard, "", 0) // The server is killed with connections open.
	hook.StartTLS()
	l.b.Cleanup(hook.Close)
	ca := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: hook.Certificate().Raw}))
	l.Admin.Create("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations", fmt.Sprintf(`{metadata: {name: slow}, webhooks: [{
  name: slow.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: %q, caBundle: %s},
  rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [configmaps]}],
  namespaceSelector: {matchExpressions: [{key: checked, operator: Exists}]}}]}`, hook.URL, ca))
}

func timeShutdown(l *loudTenant) {
	require.Equal(l.b, http.StatusOK, l.projects[0].LeaveUnread(configMaps))
	start := time.Now()
	require.Zero(l.b, l.Stop())
	report("with a list unread, the server stopped in %.0f s", time.Since(start).Seconds())
}

func measureIdle(l *loudTenant) {
	awaitIdle(l.b, l.Server)
	report("while they wait, the server uses %.1f%% of a core", l.idlePercent(5*time.Second))
}

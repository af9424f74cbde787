package garbage

import (
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	metadatafake "k8s.io/client-go/metadata/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/util/workqueue"

	"github.com/tenantplane/tenantplane/internal/controllers/fairqueue"
	"github.com/tenantplane/tenantplane/internal/storage/storagetest"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// object is a ConfigMap whose UID is its name.
func object(name string, owners ...metav1.OwnerReference) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name), OwnerReferences: owners},
	}
}

func ownedBy(name string) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: name, UID: types.UID(name), BlockOwnerDeletion: new(true)}
}

func going(name, finalizer string) *metav1.PartialObjectMetadata {
	owner := object(name)
	owner.DeletionTimestamp, owner.Finalizers = new(metav1.Now()), []string{finalizer}
	return owner
}

// writesOfOneTurn returns what the collector does in the project web.
func writesOfOneTurn(t *testing.T, stored map[string]metav1.Object, options Options) (writes []string) {
	client := metadatafake.NewSimpleMetadataClient(metadatafake.NewTestScheme())
	client.PrependReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		writes = append(writes, action.GetVerb()+" "+action.(interface{ GetName() string }).GetName())
		return true, object("written"), nil
	})
	options.Source, options.Resolver, options.Client = storagetest.Source(t, stored), tenantstest.Resolver(t), client
	c := &collector{
		Options: options, marks: marks{Source: options.Source}, tenants: map[scope.Scope]*tenant{},
		queue:   fairqueue.New("test", func(scope.Scope) fairqueue.Owner { return fairqueue.Owner{} }),
		retries: workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]()),
	}
	defer c.retries.ShutDown()
	c.noteEverything()
	web := scope.ForProject("web")
	c.takeTurn(t.Context(), web)
	// A slow machine may need more turns for the same work.
	for c.tenants[web] != nil && len(c.tenants[web].due)+len(c.tenants[web].dueToFinalize) > 0 {
		c.takeTurn(t.Context(), web)
	}
	return writes
}

func TestWhatTheCollectorWrites(t *testing.T) {
	const child, owner = "configmaps/web/ns/child", "configmaps/web/ns/owner"
	type stored = map[string]metav1.Object
	owned := object("child", ownedBy("owner"))
	earlier, unserved := ownedBy("owner"), ownedBy("owner")
	earlier.UID, unserved.APIVersion = "earlier", "unserved.io/v1"
	unreadable := object("owner")
	unreadable.UID = ""
	for name, test := range map[string]struct {
		stored  stored
		options Options
		writes  []string
	}{
		"the owner is there":               {stored: stored{child: owned, owner: object("owner")}},
		"the owner is gone":                {stored: stored{child: owned}, writes: []string{"delete child"}},
		"another has the owner's name":     {stored: stored{child: object("child", earlier), owner: object("owner")}, writes: []string{"delete child"}},
		"the owner is in another project":  {stored: stored{child: owned, "configmaps/shop/ns/owner": object("owner")}, writes: []string{"delete child"}},
		"one of two owners is gone":        {stored: stored{child: object("child", ownedBy("owner"), ownedBy("gone")), owner: object("owner")}, writes: []string{"patch child"}},
		"the owner's kind is not served":   {stored: stored{child: object("child", unserved)}},
		"the owner cannot be read":         {stored: stored{child: owned, owner: unreadable}},
		"a webhook may be admitting it":    {stored: stored{child: owned}, options: Options{HasStaticWebhooks: true}},
		"collection is off":                {stored: stored{child: owned}, options: Options{KeepDependents: true}},
		"the owner orphans it":             {stored: stored{child: owned, owner: going("owner", metav1.FinalizerOrphanDependents)}, writes: []string{"patch child", "patch owner"}},
		"the owner waits for it":           {stored: stored{child: owned, owner: going("owner", metav1.FinalizerDeleteDependents)}, writes: []string{"delete child"}},
		"the owner has nobody to wait for": {stored: stored{owner: going("owner", metav1.FinalizerDeleteDependents)}, writes: []string{"patch owner"}},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, test.writes, writesOfOneTurn(t, test.stored, test.options)) })
	}
}

package lifecycle

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/pkg/discovery"
)

// whenAPIsChange calls sync whenever what is served, or the policy, has changed, and retries it until it succeeds.
func (c *Controllers) whenAPIsChange(ctx context.Context, name string, sync func(context.Context, *catalog.Snapshot) error) {
	type inputs struct {
		served *catalog.Snapshot
		policy *discovery.Resolver
	}
	var synced inputs
	failures := 0
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		current := inputs{served: c.Catalog.Current(), policy: c.Policy.Resolver()}
		if current == synced {
			return
		}
		err := sync(ctx, current.served)
		if err == nil {
			synced, failures = current, 0
			return
		}
		failures++
		if failures > 2 && isWorthLogging(failures) && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot reconcile; will retry", "controller", name)
		}
	}, 250*time.Millisecond)
}

package controllers

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/catalog"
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
		current := inputs{c.Catalog.Current(), c.Policy.Resolver()}
		if current == synced {
			return
		}
		if err := sync(ctx, current.served); err == nil {
			synced, failures = current, 0
		} else if failures++; failures > 2 && failures&(failures-1) == 0 && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot reconcile; will retry", "controller", name)
		}
	}, 250*time.Millisecond)
}

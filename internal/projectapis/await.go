package projectapis

import (
	"context"
	"slices"
	"time"

	"github.com/tenantplane/tenantplane/internal/request"
)

// maxServedWait ends a wait for a controller that is not running, as while the replicas elect a leader.
const maxServedWait = 5 * time.Second

// AwaitServed waits until this replica serves what the project of ctx has defined so far, or has waited too long.
func (i *Index) AwaitServed(ctx context.Context) {
	s := request.Scope(ctx)
	waiting, cancel := context.WithTimeout(ctx, maxServedWait)
	defer cancel()
	if _, err := i.source.Mirror.CatchUp(waiting); err != nil {
		return
	}
	for apis := i.Of(ctx, s); apis.awaitsNames(i.PlatformHasGroup) && waiting.Err() == nil; apis = i.Of(ctx, s) {
		resume := request.StandAside(ctx)
		select {
		case <-apis.Changed():
		case <-waiting.Done():
		}
		resume()
	}
}

// awaitsNames reports whether some kind asks for names that are free, and has not been given them yet.
func (a *APIs) awaitsNames(platformHasGroup func(string) bool) bool {
	return slices.ContainsFunc(a.Kinds, func(kind *Kind) bool {
		if kind.IsDeleting || kind.hasNames(kind.Requested) {
			return false
		}
		return !kind.hasNames(a.StatusFor(kind, Facts{PlatformHasGroup: platformHasGroup(kind.Resource.Group)}).accepted)
	})
}

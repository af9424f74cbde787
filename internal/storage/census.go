package storage

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"

	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
)

// CensusPath is where the platform serves its census, as JSON.
const CensusPath = "/storage-status"

// Count is the objects of one resource that are stored in one way, in all tenants.
type Count struct {
	Resource string `json:"resource"`
	// Version is empty for objects that cannot be read.
	Version string `json:"version"`
	Key     string `json:"key"`
	// KeyIsStale is true if a write would use another key.
	KeyIsStale bool  `json:"keyIsStale"`
	Objects    int64 `json:"objects"`
	// IsOldValues is true if it counts what history keeps of them. Those have no Version.
	IsOldValues bool `json:"oldValues,omitempty"`
}

// Census serves the count of every stored object, by version and by encryption key.
type Census struct {
	objects.Source
	// OldValues counts those of history. Several counts may be of one resource and key.
	OldValues func(context.Context) ([]Count, error)
}

func (c Census) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	counts, err := c.take(req.Context())
	if err != nil {
		apistatus.Write(w, err)
		return
	}
	responsewriters.WriteRawJSON(http.StatusOK, counts, w)
}

func (c Census) take(ctx context.Context) ([]Count, error) {
	if _, err := c.Mirror.CatchUp(ctx); err != nil {
		return nil, err
	}
	tally := map[Count]int64{}
	for _, resource := range c.Mirror.Resources() {
		for stored, err := range c.Survey(ctx, c.Mirror.Root.Collection(resource), nil) {
			if err != nil {
				return nil, err
			}
			tally[Count{Resource: resource.String(), Version: stored.Version, Key: stored.Key, KeyIsStale: stored.KeyIsStale}]++
		}
	}
	old, err := c.OldValues(ctx)
	if err != nil {
		// With no count of them, an operator might take a key for unused.
		return nil, apistatus.Errorf(http.StatusServiceUnavailable, "cannot count old values: %s", err)
	}
	for _, count := range old {
		tally[Count{Resource: count.Resource, Key: count.Key, KeyIsStale: count.KeyIsStale, IsOldValues: true}] += count.Objects
	}
	counts := []Count{}
	for count, objects := range tally {
		count.Objects = objects
		counts = append(counts, count)
	}
	slices.SortFunc(counts, func(a, b Count) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(strconv.FormatBool(a.IsOldValues), strconv.FormatBool(b.IsOldValues)),
			cmp.Compare(a.Version, b.Version), cmp.Compare(a.Key, b.Key))
	})
	return counts, nil
}

package garbage

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

// An owner that cannot be found may be gone, or may be on its way: a webhook is told its UID before it is stored.
// These decide when there is proof.

// creationTakes is longer than upstream lets a write run, which is 34 seconds, and the mirror lag behind it.
const creationTakes = 45 * time.Second

// missingOwners remembers, for a while, the owners that a tenant's objects name and that were not found.
type missingOwners map[types.UID]missingOwner

type missingOwner struct {
	since time.Time
	// isProven is true if the collector saw its deletion, or has waited for long enough.
	isProven bool
}

// isGone takes an owner that has just not been found.
func (m missingOwners) isGone(owner types.UID, now time.Time) bool {
	missing, isKnown := m[owner]
	if !isKnown {
		missing.since = now
	}
	missing.isProven = missing.isProven || now.Sub(missing.since) > creationTakes
	m[owner] = missing
	return missing.isProven
}

// isWaiting reports whether some owner is due another look. Its dependent may be in a backend, and so in no index.
func (m missingOwners) isWaiting(now time.Time) bool {
	for _, missing := range m {
		if !missing.isProven && now.Sub(missing.since) <= 3*lastRetry {
			return true
		}
	}
	return false
}

// forgetOld keeps each owner for longer than its dependents wait between two looks.
func (m missingOwners) forgetOld(now time.Time) {
	maps.DeleteFunc(m, func(_ types.UID, missing missingOwner) bool { return now.Sub(missing.since) > 3*lastRetry })
}

// noteDeletions lets the dependents of deleted objects go at once.
func (c *collector) noteDeletions(ctx context.Context, t *tenant, deletions []mirror.Change) {
	now := time.Now()
	if !c.mayCallWebhooks() {
		return
	}
	for _, deletion := range deletions {
		// One that cannot be read leaves its dependents to wait.
		if record, err := c.Source.Mirror.WithValue(ctx, deletion.Old, deletion.Revision-1); err == nil {
			if object, err := c.Source.Metadata(ctx, record); err == nil {
				t.missing[object.UID] = missingOwner{since: now, isProven: true}
			}
		}
	}
}

// mayCallWebhooks stays true after the last webhook has gone, as a call to it may still be in progress.
// A mutating webhook does not count: it comes before the UID is chosen.
func (c *collector) mayCallWebhooks() bool {
	return c.HasStaticWebhooks || c.Source.Mirror.StatsOf(c.Source.Mirror.Root.Collection(kinds.ValidatingWebhooks)).LastChange > 0
}

// isAbout reports whether err says that the named object does not exist. A proxy, and a kind, a namespace or
// a project that is not served, answer 404 too.
func isAbout(err error, name string) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) || !apierrors.IsNotFound(err) || apierrors.IsUnexpectedServerError(err) {
		return false
	}
	details := status.Status().Details
	return details != nil && details.Name == name && details.Kind != kinds.Namespaces.Resource
}

// isNotListed is the proof for a backend whose 404 does not say what is missing. It must be a real list, and a whole one.
func isNotListed(ctx context.Context, client metadata.ResourceInterface, name string) bool {
	list, err := client.List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()})
	return err == nil && list.ResourceVersion != "" && list.Continue == "" &&
		!slices.ContainsFunc(list.Items, func(item metav1.PartialObjectMetadata) bool { return item.Name == name })
}

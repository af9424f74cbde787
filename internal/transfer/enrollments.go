package transfer

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// A provider is a member too. Its Enrollment comes only if members do, and then first, since it brings kinds with it.

// addEnrollment leaves out one that the platform keeps for itself.
func (i *Import) addEnrollment(e *entry) {
	switch {
	case i.wasAutomatic(e):
	case i.options.WithMembers:
		i.add(e)
	default:
		i.Notes.AddEvery("the provider %s is not enabled by this in %s: add --with-members to bring members", e.name, i.to.Scope)
	}
}

// providerOf returns the source's Enrollment that offered a kind, or nil.
func (c *check) providerOf(kind Kind) *entry {
	for _, e := range c.snapshot.entries {
		if e.resource != kinds.Enrollments {
			continue
		}
		if enrollment, _, err := c.snapshot.load(e); err == nil {
			if offers, _, _ := unstructured.NestedStringSlice(enrollment.Object, "status", "offers"); slices.Contains(offers, kind.groupResource().Group) {
				return e
			}
		}
	}
	return nil
}

// checkProviderOf reports false for a kind that was no provider's. The target lacks it so far.
func (c *check) checkProviderOf(kind Kind) bool {
	enrollment := c.providerOf(kind)
	if enrollment != nil && c.byID[enrollment.id] == nil {
		c.blockers.Add("%s are for the projects that have enabled the provider %s: enable it in %s, add --with-members, or export or copy with --exclude %[1]s",
			kind.Resource, enrollment.name, c.to.Scope)
	}
	return enrollment != nil
}

// isAutomatic takes one of the target's Enrollments.
func (c *check) isAutomatic(ctx context.Context, at id) bool {
	enrollment, err := c.to.Enrollments.Get(ctx, at.name, metav1.GetOptions{})
	return err == nil && enrollment.Status.Automatic
}

// checkProviders names each provider that would be enabled. One that has only the name of the source's may be another vendor's,
// so the project must enable it itself. A move is between two servers, whose operator has set up both.
func (c *check) checkProviders(ctx context.Context) {
	for _, s := range c.steps {
		if _, exists := c.existing[s.id]; exists || s.resource != kinds.Enrollments {
			continue
		}
		enrollment, _, err := c.snapshot.load(s.entry)
		if err != nil {
			continue // Writing it reports that.
		}
		enabled, _, _ := unstructured.NestedString(enrollment.Object, "status", "providerUID")
		offer, err := c.to.Offers.Get(ctx, s.name, metav1.GetOptions{})
		switch {
		case err != nil:
			c.blockers.Add("cannot enable the provider %s: %v", s.name, err)
		case string(offer.UID) != enabled && c.options.Creator != MoveCreator:
			c.blockers.Add("the provider %s is not the one of that name which the source had enabled: if you trust it, run `kubectl project enable %[1]s` first", s.name)
		default:
			c.Notes.AddEvery("this enables the provider %s in %s", s.name, c.to.Scope)
		}
	}
}

// wasAutomatic takes one of the source's Enrollments.
func (i *Import) wasAutomatic(e *entry) bool {
	enrollment, _, err := i.snapshot.load(e)
	if err != nil {
		return false // Writing it reports that.
	}
	isAutomatic, _, _ := unstructured.NestedBool(enrollment.Object, "status", "automatic")
	return isAutomatic
}

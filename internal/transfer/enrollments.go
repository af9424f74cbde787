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
func (i *Import) addEnrollment(e *entry) error {
	enrollment, _, err := i.snapshot.load(e)
	if err != nil {
		return err
	}
	switch isAutomatic, _, _ := unstructured.NestedBool(enrollment.Object, "status", "automatic"); {
	case isAutomatic:
	case i.options.WithMembers:
		i.add(e)
	default:
		i.Notes.AddEvery("the provider %s is not enabled by this in %s: add --with-members to bring members", e.name, i.to.Scope)
	}
	return nil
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

package platform

import (
	"context"
	"errors"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/discoverypolicy/livepolicy"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
)

// PolicyStatus reports, on each discovery policy, the rules that have no effect.
type PolicyStatus struct {
	Catalog     *catalog.Catalog
	Policy      *livepolicy.Policy
	Tenantplane *clients.Tenantplane
}

// Run is a controller.
func (c PolicyStatus) Run(ctx context.Context) {
	whenAPIsChange(ctx, "policy-status", c.Catalog, c.Policy, func(ctx context.Context, served *catalog.Snapshot) (err error) {
		set := c.Policy.Set()
		for _, policy := range set.Policies {
			stored, missing := c.Policy.Objects.Get(policy.Name)
			if missing != nil || policy.File != "" {
				continue
			}
			var inactive []string
			if !set.Filtering {
				inactive = []string{"the DiscoveryContextFilter feature gate is off"}
			}
			effect, updated := set.EffectOf(policy, served.Resources), stored.DeepCopy()
			updated.Status.ObservedGeneration = policy.Generation
			setVerdict(&updated.Status, "Ready", "InForce", "FilterOff", inactive)
			setVerdict(&updated.Status, "RulesMatched", "AllMatch", "NoMatch", effect.Unmatched)
			setVerdict(&updated.Status, "RulesEffective", "NoneOverruled", "Overruled", effect.Overruled)
			setVerdict(&updated.Status, "LabelsEffective", "NoneOverridden", "OverridesLabel", effect.Overrides)
			if !equality.Semantic.DeepEqual(stored.Status, updated.Status) {
				_, failure := c.Tenantplane.Policies.UpdateStatus(ctx, updated, metav1.UpdateOptions{})
				err = errors.Join(err, failure)
			}
		}
		return err
	})
}

func setVerdict(status *v1alpha1.PolicyStatus, name, goodReason, badReason string, problems []string) {
	condition := metav1.Condition{Type: name, Status: metav1.ConditionTrue, Reason: goodReason, ObservedGeneration: status.ObservedGeneration}
	if len(problems) > 0 {
		condition.Status, condition.Reason, condition.Message = metav1.ConditionFalse, badReason, controllers.Truncate(strings.Join(problems, "; "))
	}
	meta.SetStatusCondition(&status.Conditions, condition)
}

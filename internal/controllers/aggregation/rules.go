package aggregation

import (
	"errors"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
)

// The server's writes are not held to a project's limits on storage, and its time is not the project's. These bound both, for all of a project's roles.
const (
	maxRuleBytes = 1 << 20
	maxSteps     = 10_000_000
)

var (
	errTooLarge  = errors.New("the project's aggregated roles would have more than 1 MiB of rules together")
	errTooCostly = errors.New("the project has too many selectors in aggregationRules for the number of its ClusterRoles")
)

// change is what an aggregated role should be.
type change struct {
	role  *rbacv1.ClusterRole
	rules []rbacv1.PolicyRule
	// stopped says why it gets no rules.
	stopped string
}

func (c change) isDone() bool {
	return equality.Semantic.DeepEqual(c.role.Rules, c.rules) && c.role.Annotations[StoppedAnnotation] == c.stopped
}

// changesFor takes all of a project's ClusterRoles, sorted by name.
func changesFor(roles []*rbacv1.ClusterRole) (due []change) {
	p := &pass{roles: roles, bytesLeft: maxRuleBytes, stepsLeft: maxSteps}
	for _, role := range roles {
		if role.AggregationRule == nil {
			continue
		}
		wanted := change{role: role}
		if rules, err := p.rulesOf(role); err != nil {
			wanted.stopped = err.Error()
		} else {
			wanted.rules = rules
		}
		if !wanted.isDone() {
			due = append(due, wanted)
		}
	}
	return due
}

type pass struct {
	roles                []*rbacv1.ClusterRole
	bytesLeft, stepsLeft int
}

// rulesOf looks through a selected role that is aggregated itself. So two that select each other keep no rule that its source has lost.
func (p *pass) rulesOf(role *rbacv1.ClusterRole) (rules []rbacv1.PolicyRule, _ error) {
	visited, known, bytes := sets.New(role), sets.New[string](), 0
	for waiting := []*rbacv1.ClusterRole{role}; len(waiting) > 0; waiting = waiting[1:] {
		if next := waiting[0]; next.AggregationRule != nil {
			selected, err := p.selectedBy(next.AggregationRule, visited)
			if err != nil {
				return nil, err
			}
			waiting = append(waiting, selected...)
			continue
		}
		for _, rule := range waiting[0].Rules {
			p.stepsLeft -= rule.Size()
			if p.stepsLeft < 0 {
				return nil, errTooCostly
			}
			if encoded, _ := rule.Marshal(); !known.Has(string(encoded)) { // A rule always encodes.
				known.Insert(string(encoded))
				rules, bytes = append(rules, rule), bytes+len(encoded)
			}
			if bytes > p.bytesLeft {
				return nil, errTooLarge
			}
		}
	}
	p.bytesLeft -= bytes
	return rules, nil
}

// selectedBy returns the roles that a rule selects and that have not been visited, and marks them as visited.
func (p *pass) selectedBy(rule *rbacv1.AggregationRule, visited sets.Set[*rbacv1.ClusterRole]) (selected []*rbacv1.ClusterRole, _ error) {
	for i := range rule.ClusterRoleSelectors {
		written := &rule.ClusterRoleSelectors[i]
		p.stepsLeft -= written.Size() + len(p.roles)*(1+written.Size()/64)
		if p.stepsLeft < 0 {
			return nil, errTooCostly
		}
		selector, err := metav1.LabelSelectorAsSelector(written)
		if err != nil {
			return nil, err
		}
		for _, role := range p.roles {
			if !visited.Has(role) && selector.Matches(labels.Set(role.Labels)) {
				visited.Insert(role)
				selected = append(selected, role)
			}
		}
	}
	return selected, nil
}

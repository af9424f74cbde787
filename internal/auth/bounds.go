package auth

import (
	"context"
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
)

// The rules of a subject are bounded when they are read, and not when they are written. A write cannot know
// which groups a user will be in.

const (
	// A long rule counts once for each ruleBytes.
	ruleBytes = 64
	// maxProblems bounds a refusal that names the roles which are missing.
	maxProblems = 10
)

// tooManyRulesError means that some of a subject's rules were not read.
type tooManyRulesError struct {
	tenant *tenants.Tenant
	limit  limits.InForce
}

func (e tooManyRulesError) Error() string {
	return fmt.Sprintf("this user's bindings in %s add up to more than the limit of %d rules (%s), and the rest grant nothing: "+
		"bind fewer or smaller roles, or ask the platform's operators to raise it", e.tenant.Scope, e.limit.Value, e.limit.Source())
}

// visitWithin visits a tenant's grants up to its limit. It reports false if the visitor asked to stop.
func (g grants) visitWithin(ctx context.Context, tenant *tenants.Tenant, visit visitor) (more bool) {
	limit := tenant.Limit(limits.Rules)
	left, problems := limit.Value, 0
	more = true
	g.source = eachRoleOnce{rbacSource: g.source, seen: sets.New[rbacv1.RoleRef]()}
	g.visit(ctx, func(source fmt.Stringer, rule *rbacv1.PolicyRule, err error) bool {
		if err != nil {
			problems++
			if problems > maxProblems {
				return true
			}
		}
		left -= int64(rule.Size()+ruleBytes-1) / ruleBytes
		if left < 0 {
			request.Budget(ctx).CountRefusal(limit.Name)
			more = visit(nil, nil, tooManyRulesError{tenant: tenant, limit: limit})
			return false
		}
		more = visit(source, rule, err)
		return more
	})
	return more
}

// eachRoleOnce makes a role empty after its first binding. Within one request, a second binding can grant nothing more.
type eachRoleOnce struct {
	rbacSource
	seen sets.Set[rbacv1.RoleRef]
}

func (e eachRoleOnce) isNew(kind, name string) bool {
	role := rbacv1.RoleRef{Kind: kind, Name: name}
	defer e.seen.Insert(role)
	return !e.seen.Has(role)
}

func (e eachRoleOnce) GetRole(ctx context.Context, namespace, name string) (*rbacv1.Role, error) {
	if !e.isNew("Role", name) {
		return &rbacv1.Role{}, nil
	}
	return e.rbacSource.GetRole(ctx, namespace, name)
}

func (e eachRoleOnce) GetClusterRole(ctx context.Context, name string) (*rbacv1.ClusterRole, error) {
	if !e.isNew("ClusterRole", name) {
		return &rbacv1.ClusterRole{}, nil
	}
	return e.rbacSource.GetClusterRole(ctx, name)
}

package projectcmd

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// entry is what a kubeconfig's context needs, for a place that `use` has looked at.
type entry struct {
	cluster *clientcmdapi.Cluster
	// namespace is the one that the user was in, unless the place has no such namespace.
	namespace string
}

// enter fails for a place that does not exist or in which the user has no role. The server does not tell a stranger which it is.
func (p *plugin) enter(command *cobra.Command, target scope.Scope) (entry, error) {
	ctx := command.Context()
	s, err := p.server()
	if err != nil {
		return entry{}, err
	}
	config, err := s.config(target)
	if err != nil {
		return entry{}, err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return entry{}, err
	}
	if err := client.Discovery().RESTClient().Get().AbsPath("/version").Do(ctx).Error(); err != nil {
		return entry{}, err
	}
	var e entry
	e.cluster, err = p.cluster(config)
	if err != nil || target.Type == scope.Platform {
		return e, err
	}
	namespace, err := p.namespace()
	if err != nil {
		return entry{}, err
	}
	if target.IsProject() && namespace != metav1.NamespaceDefault {
		if _, err := client.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			e.namespace = namespace
		} else {
			warn(command, "%s has no namespace %s.", target, namespace)
		}
	}
	return e, s.checkUsable(command, client, target)
}

// checkUsable says nothing that it cannot find out, as behind an authorization webhook.
func (s server) checkUsable(command *cobra.Command, client kubernetes.Interface, target scope.Scope) error {
	ctx, state, isMember := command.Context(), "", false
	if memberships, err := s.memberships(ctx); err == nil {
		for _, membership := range memberships.Items {
			if target == scope.ForProject(membership.Project) || membership.Project == "" && target == scope.ForOrganization(membership.Organization) {
				state, isMember = membership.State, true
			}
		}
	}
	if own, err := s.tenantplane(target); err == nil && !isMember && target.IsProject() {
		if used, err := own.Usages.Get(ctx, target.Name, metav1.GetOptions{}); err == nil {
			state, isMember = used.State, true
		}
	}
	switch {
	case state == tenants.StateTerminating:
		warn(command, "%s is being deleted, and takes no new objects.", target)
	case state == tenants.StateSuspended:
		warn(command, "%s is suspended: you can read there, but not write.", target)
	case !isMember && hasNoRules(ctx, client):
		return fmt.Errorf("%s is not found, or you have no role in it: `kubectl project list` shows your own projects", target)
	}
	return nil
}

// hasNoRules reports whether the user may do nothing but ask about themselves.
func hasNoRules(ctx context.Context, client kubernetes.Interface) bool {
	review, err := client.AuthorizationV1().SelfSubjectRulesReviews().Create(ctx,
		&authorizationv1.SelfSubjectRulesReview{Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: metav1.NamespaceDefault}}, metav1.CreateOptions{})
	if err != nil || review.Status.Incomplete {
		return false
	}
	// These are the groups in which Kubernetes gives every signed-in user something.
	open := sets.New(kinds.SelfSubjectReviews.Group, kinds.SelfSubjectAccessReviews.Group, "certificates.k8s.io")
	return !slices.ContainsFunc(review.Status.ResourceRules, func(rule authorizationv1.ResourceRule) bool { return !open.HasAll(rule.APIGroups...) })
}

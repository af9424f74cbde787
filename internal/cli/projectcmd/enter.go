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

	"github.com/tenantplane/tenantplane/internal/kube/clients"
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
	if err := p.connect(); err != nil {
		return entry{}, err
	}
	ctx, in := command.Context(), p.server.In(target)
	if err := in.Kube.Discovery().RESTClient().Get().AbsPath("/version").Do(ctx).Error(); err != nil {
		return entry{}, err
	}
	cluster, err := p.cluster(in.Config)
	e := entry{cluster: cluster}
	if err != nil || target.Type == scope.Platform {
		return e, err
	}
	namespace, err := p.namespace()
	if err != nil {
		return entry{}, err
	}
	if target.IsProject() && namespace != metav1.NamespaceDefault {
		if _, err := in.Kube.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			e.namespace = namespace
		} else {
			warn(command, "%s has no namespace %s.", target, namespace)
		}
	}
	return e, p.checkUsable(command, in)
}

// checkUsable says nothing that it cannot find out, as behind an authorization webhook.
func (p *plugin) checkUsable(command *cobra.Command, in *clients.Set) error {
	ctx, target, state, isMember := command.Context(), in.Scope, "", false
	if memberships, err := p.server.Memberships.List(ctx, metav1.ListOptions{}); err == nil {
		for _, membership := range memberships.Items {
			if target == scope.ForProject(membership.Project) || membership.Project == "" && target == scope.ForOrganization(membership.Organization) {
				state, isMember = membership.State, true
			}
		}
	}
	if !isMember && target.IsProject() {
		if used, err := in.Usages.Get(ctx, target.Name, metav1.GetOptions{}); err == nil {
			state, isMember = used.State, true
		}
	}
	switch {
	case state == tenants.StateTerminating:
		warn(command, "%s is being deleted, and takes no new objects.", target)
	case state == tenants.StateSuspended:
		warn(command, "%s is suspended: you can read there, but not write.", target)
	case !isMember && hasNoRules(ctx, in.Kube):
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

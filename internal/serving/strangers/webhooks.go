package strangers

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// A webhook cannot list whom it lets in. So it is asked about the kinds that its caller would miss as a stranger.

// maxQuestions bounds what one request asks. Upstream's webhook client remembers the answers for a while.
const maxQuestions = 256

func (s *Strangers) isLetInToTenant(ctx context.Context, in scope.Scope, caller user.Info) bool {
	if !s.Authorizer.AsksOthers() {
		return false
	}
	if !in.IsProject() {
		return s.mayRead(ctx, caller, []string{""}, []schema.GroupVersionResource{kinds.Projects.WithVersion("v1alpha1")})
	}
	resources := []schema.GroupVersionResource{kinds.ConfigMaps.WithVersion("v1")}
	whole, bare := s.Policy.ViewOf(in), s.Policy.Resolver().View(in, nil)
	served := request.Resources(ctx)
	for _, r := range served.Listed() {
		if served.Resolve(r.GroupVersionResource).IsPrivate() || whole.Shows(r.GroupVersionResource) && !bare.Shows(r.GroupVersionResource) {
			resources = append(resources, r.GroupVersionResource)
		}
	}
	namespaces := []string{""}
	for _, namespace := range s.Namespaces.List(ctx, in, "") {
		namespaces = append(namespaces, namespace.Name)
	}
	return s.mayRead(ctx, caller, namespaces, resources)
}

func (s *Strangers) isLetInToPlatform(ctx context.Context, caller user.Info) bool {
	if !s.Authorizer.AsksOthers() {
		return false
	}
	var resources []schema.GroupVersionResource
	for _, r := range request.Resources(ctx).Listed() {
		if kinds.ClassOf(r.GroupResource()) != kinds.Unstored { // Those are open to all.
			resources = append(resources, r.GroupVersionResource)
		}
	}
	return s.mayRead(ctx, caller, []string{"", metav1.NamespaceDefault}, resources)
}

func (s *Strangers) mayRead(ctx context.Context, caller user.Info, namespaces []string, resources []schema.GroupVersionResource) bool {
	asked := 0
	for _, namespace := range namespaces {
		for _, verb := range []string{"list", "get"} {
			for _, r := range resources {
				decision, _, err := s.Authorizer.Authorize(ctx, authorizer.AttributesRecord{
					User: caller, Verb: verb, ResourceRequest: true, Namespace: namespace, APIGroup: r.Group, APIVersion: r.Version, Resource: r.Resource,
				})
				asked++
				if decision == authorizer.DecisionAllow || err != nil || asked == maxQuestions {
					return decision == authorizer.DecisionAllow
				}
			}
		}
	}
	return false
}

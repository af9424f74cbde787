package auth

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/rest"
	genericapiserver "k8s.io/apiserver/pkg/server"
	serverstorage "k8s.io/apiserver/pkg/server/storage"
	"k8s.io/kubernetes/pkg/apis/authentication"
	authenticationrest "k8s.io/kubernetes/pkg/registry/authentication/rest"
	"k8s.io/kubernetes/pkg/registry/authentication/tokenreview"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// ReviewProvider is upstream's authentication API, in which a project can review its own service accounts' tokens and no others.
type ReviewProvider struct {
	authenticationrest.RESTStorageProvider
}

// NewRESTStorage wraps upstream's TokenReview, which tells its authenticator nothing of the request.
func (p ReviewProvider) NewRESTStorage(
	enabled serverstorage.APIResourceConfigSource, options generic.RESTOptionsGetter,
) (genericapiserver.APIGroupInfo, error) {
	group, err := p.RESTStorageProvider.NewRESTStorage(enabled, options)
	for _, stores := range group.VersionedResourcesStorageMap {
		if stock, ok := stores[kinds.TokenReviews.Resource].(*tokenreview.REST); ok {
			stores[kinds.TokenReviews.Resource] = ownTokensOnly{REST: stock}
		}
	}
	return group, err
}

type ownTokensOnly struct{ *tokenreview.REST }

func (r ownTokensOnly) Create(ctx context.Context, obj runtime.Object, validate rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	s := request.Scope(ctx)
	if s.Type == scope.Platform {
		return r.REST.Create(ctx, obj, validate, options)
	}
	obj.(*authentication.TokenReview).Status = authentication.TokenReviewStatus{}
	// The authenticator may call the server, and that call may need this request's turn.
	resume := request.Pause(ctx)
	reviewed, err := r.REST.Create(ctx, obj, validate, options)
	resume()
	if err != nil {
		return nil, err
	}
	// Whatever is wrong, the answer is the same, so that it says nothing of anybody else's token.
	status := &reviewed.(*authentication.TokenReview).Status
	if home, isAccount := HomeProject(&user.DefaultInfo{Name: status.User.Username}); !status.Authenticated || !isAccount || home != s {
		*status = authentication.TokenReviewStatus{Error: "this is no valid token of a service account of " + s.String()}
	}
	return reviewed, nil
}

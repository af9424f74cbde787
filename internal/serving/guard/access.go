package guard

import (
	"context"
	"math"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
)

// recheckEvery, with the 10 seconds for which upstream remembers a token, ends a stream within 15 seconds of its caller's access.
// Certificates and grants have no such delay, and are checked half as often.
const recheckEvery = 4 * time.Second

// Access ends a long-running request once its caller could no longer make it.
type Access struct {
	Authenticator authenticator.Request
	Authorizer    authorizer.Authorizer
	LongRunning   apirequest.LongRunningRequestCheck
}

// credentials are what a request signed in with, before upstream took them out of it.
type credentials struct {
	request *http.Request
	user    user.Info
}

// AuthenticateRequest notes who has signed in, and keeps the credentials of a long-running request.
func (a Access) AuthenticateRequest(req *http.Request) (*authenticator.Response, bool, error) {
	var kept *http.Request
	if info, ok := apirequest.RequestInfoFrom(req.Context()); ok && a.LongRunning(req, info) {
		kept = req.Clone(req.Context())
	}
	response, ok, err := a.Authenticator.AuthenticateRequest(req)
	if ok && err == nil {
		state := request.From(req.Context())
		state.SignedIn, state.Credentials = response.User, kept
	}
	return response, ok, err
}

// Follow must sit inside the guard.
func (a Access) Follow(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		state := request.From(req.Context())
		signedIn := credentials{request: state.Credentials, user: state.SignedIn}
		if signedIn.request == nil || tenants.IsServer(signedIn.user) {
			next.ServeHTTP(w, req)
			return
		}
		ctx, end := context.WithCancel(req.Context())
		defer end()
		grants, err := a.grantsBehind(ctx, signedIn.user)
		if err != nil {
			apistatus.Write(w, err)
			return
		}
		followed := &followed{Access: a, ctx: ctx, end: end, signedIn: signedIn, grants: grants}
		followed.timer = time.AfterFunc(math.MaxInt64, followed.recheck)
		followed.timer.Reset(recheckEvery)
		defer followed.timer.Stop()
		next.ServeHTTP(w, req.WithContext(ctx))
	})
}

// grantsBehind returns the request's own question, and those that let its caller pass for somebody else.
func (a Access) grantsBehind(ctx context.Context, signedIn user.Info) ([]authorizer.Attributes, error) {
	own, err := filters.GetAuthorizerAttributes(ctx)
	if err != nil {
		return nil, err
	}
	grants := []authorizer.Attributes{own}
	if isSameUser(own.GetUser(), signedIn) {
		return grants, nil
	}
	// There are several ways to be allowed to impersonate. Whichever hold now must go on holding.
	for _, question := range waysToImpersonate(own) {
		question.User = signedIn
		if a.allows(ctx, question) {
			grants = append(grants, question)
		}
	}
	return grants, nil
}

func waysToImpersonate(own authorizer.Attributes) []authorizer.AttributesRecord {
	target, mode := own.GetUser(), "user-info"
	classic := authorizer.AttributesRecord{ResourceRequest: true, Verb: "impersonate", Resource: "users", Name: target.GetName()}
	if namespace, name, err := serviceaccount.SplitUsername(target.GetName()); err == nil {
		classic.Resource, classic.Namespace, classic.Name, mode = kinds.ServiceAccounts.Resource, namespace, name, "serviceaccount"
	}
	constrained := classic
	constrained.APIGroup, constrained.Verb = authenticationv1.GroupName, "impersonate:"+mode
	ways := []authorizer.AttributesRecord{classic, constrained, {
		ResourceRequest: true, Verb: "impersonate-on:" + mode + ":" + own.GetVerb(),
		APIGroup: own.GetAPIGroup(), Resource: own.GetResource(), Subresource: own.GetSubresource(), Name: own.GetName(),
	}}
	for _, group := range target.GetGroups() {
		ways = append(ways, authorizer.AttributesRecord{ResourceRequest: true, Verb: "impersonate", Resource: "groups", Name: group})
	}
	return ways
}

func isSameUser(a, b user.Info) bool {
	return a.GetName() == b.GetName() && a.GetUID() == b.GetUID() && sets.New(a.GetGroups()...).Equal(sets.New(b.GetGroups()...))
}

func (a Access) allows(ctx context.Context, question authorizer.Attributes) bool {
	decision, _, _ := a.Authorizer.Authorize(ctx, question)
	return decision == authorizer.DecisionAllow
}

// followed is one open request. It has a timer, and no goroutine.
type followed struct {
	Access
	ctx      context.Context
	end      context.CancelFunc
	signedIn credentials
	grants   []authorizer.Attributes
	timer    *time.Timer
	rounds   atomic.Int64
}

// recheck ends the request in any doubt. Its client then asks again, and is told why.
func (f *followed) recheck() {
	// An authenticator or an authorizer that hangs must not keep the stream open.
	defer time.AfterFunc(recheckEvery, f.end).Stop()
	isFull, hasToken := f.rounds.Add(1)%2 == 0, f.signedIn.request.TLS == nil || len(f.signedIn.request.TLS.PeerCertificates) == 0
	switch {
	case f.ctx.Err() != nil:
	case (isFull || hasToken) && !f.isStillSignedIn(), isFull && !f.isStillAllowed():
		f.end()
	default:
		f.timer.Reset(recheckEvery)
	}
}

func (f *followed) isStillSignedIn() bool {
	// A context of its own keeps this out of the request's audit event, and off its turns.
	ctx := context.Background()
	if audiences, ok := authenticator.AudiencesFrom(f.signedIn.request.Context()); ok {
		ctx = authenticator.WithAudiences(ctx, audiences)
	}
	response, ok, err := f.Authenticator.AuthenticateRequest(f.signedIn.request.Clone(ctx))
	return ok && err == nil && isSameUser(response.User, f.signedIn.user)
}

func (f *followed) isStillAllowed() bool {
	defer request.Work(f.ctx)()
	return !slices.ContainsFunc(f.grants, func(question authorizer.Attributes) bool { return !f.allows(f.ctx, question) })
}

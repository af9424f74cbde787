package streams

import (
	"context"
	"math"
	"net/http"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// recheckEvery, with the 10 seconds for which upstream remembers a token, ends a stream within 15 seconds of its caller's access.
// Certificates and grants have no such delay, and are checked half as often.
const recheckEvery = 4 * time.Second

// AuthenticateRequest notes who has signed in, and keeps the credentials of a long-running request.
func (t *Streams) AuthenticateRequest(req *http.Request) (*authenticator.Response, bool, error) {
	state := request.From(req.Context())
	if t.LongRunning(req, request.Info(req.Context())) {
		state.Credentials = req.Clone(req.Context())
	}
	response, ok, err := t.Authenticator.AuthenticateRequest(req)
	if ok && err == nil {
		state.SignedIn = response.User
	}
	return response, ok, err
}

// followAccess keeps asking the request's own question, and those that let its caller pass for somebody else.
func (s *stream) followAccess() error {
	own, err := filters.GetAuthorizerAttributes(s.ctx)
	if err != nil {
		return err
	}
	s.grants = []authorizer.Attributes{own}
	if !isSameUser(own.GetUser(), s.SignedIn) {
		// There are several ways to be allowed to impersonate. Whichever hold now must go on holding.
		for _, question := range waysToImpersonate(own) {
			question.User = s.SignedIn
			if !s.isRefused(question) {
				s.grants = append(s.grants, question)
			}
		}
	}
	s.timer = time.AfterFunc(math.MaxInt64, s.checkAccess) // It must not fire before it is stored.
	s.timer.Reset(recheckEvery)
	return nil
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

func (s *stream) isRefused(question authorizer.Attributes) bool {
	decision, _, _ := s.Guard.Authorizer.Authorize(s.ctx, question)
	return decision != authorizer.DecisionAllow
}

// checkAccess ends the request in any doubt. Its client then asks again, and is told why.
func (s *stream) checkAccess() {
	// An authenticator or an authorizer that hangs must not keep the stream open.
	defer time.AfterFunc(recheckEvery, s.End).Stop()
	isFull, hasToken := s.rounds.Add(1)%2 == 0, s.Credentials.TLS == nil || len(s.Credentials.TLS.PeerCertificates) == 0
	switch {
	case s.ctx.Err() != nil:
	case (isFull || hasToken) && !s.isStillSignedIn(), isFull && !s.isStillAllowed():
		s.End()
	default:
		s.timer.Reset(recheckEvery)
	}
}

func (s *stream) isStillSignedIn() bool {
	// A context of its own keeps this out of the request's audit event, and off its turns.
	ctx := context.Background()
	if audiences, ok := authenticator.AudiencesFrom(s.Credentials.Context()); ok {
		ctx = authenticator.WithAudiences(ctx, audiences)
	}
	response, ok, err := s.Authenticator.AuthenticateRequest(s.Credentials.Clone(ctx))
	return ok && err == nil && isSameUser(response.User, s.SignedIn)
}

func (s *stream) isStillAllowed() bool {
	defer request.Work(s.ctx)()
	return !slices.ContainsFunc(s.grants, s.isRefused)
}

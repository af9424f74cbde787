// Package fairness holds HTTP requests to their tenants' budgets, which package budget counts.
//
// It has three places in the chain. Answer comes first, and sends the answer. Handle takes the place of upstream's
// flow control, before authorization, and makes the request wait its turn. Charge comes after authorization,
// when it is certain who pays, and checks the body.
package fairness

import (
	"context"
	"net/http"
	"slices"
	"time"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/util/flowcontrol"
	"k8s.io/apiserver/pkg/util/flowcontrol/fairqueuing"
	flowmetrics "k8s.io/apiserver/pkg/util/flowcontrol/metrics"
	flowrequest "k8s.io/apiserver/pkg/util/flowcontrol/request"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/request/budget"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// flowLimitName stands for a FlowSchema and a priority level, where upstream wants them and has chosen none.
const flowLimitName = "flow-limit"

// Options are the flags' limits.
type Options struct {
	// WriteRate, if set, takes the place of the flag.
	WriteRate func() int64
	// OrganizationFactor is how many times as much an organization gets, of requests, watches and writes.
	OrganizationFactor int64
	// StallTimeout is how long a client may take nothing of its answer.
	StallTimeout time.Duration
	Bodies       BodyLimits
}

// Dependencies are what a Controller asks about a request.
type Dependencies struct {
	Book      *budget.Book
	Directory *directory.Directory
	Resolver  *resources.Resolver
	Usage     *usage.Ledger
	// Watchers counts a tenant's open watches of a resource.
	Watchers   func(scope.Scope, schema.GroupResource) int
	Authorizer *auth.Authorizer
	// Stopping ends when a shutdown can wait for requests no longer.
	Stopping context.Context
}

// Controller wraps upstream's flow control, which hands out seats.
type Controller struct {
	flowcontrol.Interface
	Options
	Dependencies
	members *utilcache.LRUExpireCache
}

// New wraps seats.
func New(seats flowcontrol.Interface, options Options, d Dependencies) *Controller {
	return &Controller{Interface: seats, Options: options, Dependencies: d, members: utilcache.NewLRUExpireCache(maxMembers)}
}

type noteFunc = func(*flowcontrolv1.FlowSchema, *flowcontrolv1.PriorityLevelConfiguration, string)

// Handle runs execute once the request has a turn and a seat, or returns without running it.
func (c *Controller) Handle(
	ctx context.Context, digest flowcontrol.RequestDigest, note noteFunc,
	estimate func() flowrequest.WorkEstimate, noteQueued fairqueuing.QueueNoteFn, execute func(),
) {
	s := request.Scope(ctx)
	if tenants.HasObject(s) {
		work, noteUpstream := c.estimate(s, digest.RequestInfo), note
		estimate = func() flowrequest.WorkEstimate { return work }
		note = func(matched *flowcontrolv1.FlowSchema, level *flowcontrolv1.PriorityLevelConfiguration, flow string) {
			// Upstream records this in the estimate that was replaced.
			flowmetrics.ObserveWorkEstimatedSeats(level.Name, matched.Name, work.MaxSeats())
			noteUpstream(matched, level, flow)
		}
	}
	payer, pays := c.likelyPayer(ctx, s, digest.User)
	if !pays {
		c.Interface.Handle(ctx, digest, note, estimate, noteQueued, execute)
		return
	}
	if payer.Own.Name.IsProject() && !payer.IsServer {
		// A project is one flow. Without their groups, service accounts share the priority level of its users.
		groups := slices.DeleteFunc(slices.Clone(digest.User.GetGroups()), auth.IsServiceAccountGroup)
		digest.User = &user.DefaultInfo{Name: "project:" + s.Name, Groups: groups}
	}

	state := request.From(ctx)
	state.Budget.Charge(payer)
	if refusal := state.Budget.Start(ctx); refusal != nil {
		noteUnclassified(note)
		c.refuse(state, digest.RequestInfo, refusal)
		return
	}
	defer func() { state.Budget.Finish(isWrite(digest.RequestInfo) && isAbandoned(state)) }()
	if takeSeat(ctx, state.Budget, func(seated func()) { c.Interface.Handle(ctx, digest, note, estimate, noteQueued, seated) }) {
		execute()
	} else {
		request.Budget(ctx).CountRefusal("seats")
		c.refuse(state, digest.RequestInfo, apierrors.NewTooManyRequests("the server has no seat free (--max-requests-inflight): try again later", 1))
	}
}

// refuse leaves upstream to answer with 429 and to count that. Names that the caller has invented must not label its metrics.
func (c *Controller) refuse(state *request.State, info *apirequest.RequestInfo, refusal error) {
	state.Refusal = refusal
	if !c.Resolver.AtPlatform(resourceOf(info).WithVersion(info.APIVersion)).IsListed || !slices.Contains(catalog.CommonSubresources, info.Subresource) {
		info.APIGroup, info.APIVersion, info.Resource, info.Subresource = "", "", "", ""
	}
}

// Authenticator gives a request its own copy of what upstream has read from the URL, for refuse to change.
// The goroutine that times the request out reads the original.
func Authenticator(next authenticator.Request) authenticator.Request {
	return authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		*req = *req.WithContext(apirequest.WithRequestInfo(req.Context(), new(*request.Info(req.Context()))))
		return next.AuthenticateRequest(req)
	})
}

func noteUnclassified(note noteFunc) {
	named := metav1.ObjectMeta{Name: flowLimitName}
	note(&flowcontrolv1.FlowSchema{ObjectMeta: named}, &flowcontrolv1.PriorityLevelConfiguration{ObjectMeta: named}, "")
}

func isWrite(info *apirequest.RequestInfo) bool {
	return info.Verb != "get" && info.Verb != "list" && info.Verb != "watch"
}

func resourceOf(info *apirequest.RequestInfo) schema.GroupResource {
	return schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}
}

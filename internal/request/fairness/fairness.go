// Package fairness makes API Priority and Fairness treat each project as one flow, and
// charge a request for its own project's objects and watchers only.
package fairness

import (
	"context"
	"net/http"
	"slices"
	"time"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/util/flowcontrol"
	"k8s.io/apiserver/pkg/util/flowcontrol/fairqueuing"
	flowmetrics "k8s.io/apiserver/pkg/util/flowcontrol/metrics"
	flowrequest "k8s.io/apiserver/pkg/util/flowcontrol/request"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// Upstream's rates: a seat per 100 kB listed, and 5 ms of a seat per ten watchers told.
	bytesPerSeat   = 100_000
	watchesPerSeat = 10
	eventLatency   = 5 * time.Millisecond
	maxSeats       = 10

	maxMembers = 16384
	memberFor  = time.Minute

	// flowLimitName stands for a FlowSchema and a priority level when a flow's own queue is full.
	flowLimitName = "flow-limit"
)

// Controller wraps upstream's flow control.
type Controller struct {
	flowcontrol.Interface
	usage    *usage.Ledger
	watchers func(scope.Scope, schema.GroupResource) int
	members  *utilcache.LRUExpireCache
	inFlight *semaphores
	turns    *turns
}

// Options limit one flow: a project's members together, or else one user. Zero is no limit.
type Options struct {
	// MaxInFlight is how many requests the flow may have in flight.
	MaxInFlight int
	// Turns is how many it may start at once in a project, while other flows are active in projects.
	Turns int
}

type member struct{ project, user string }

// New wraps next.
func New(next flowcontrol.Interface, ledger *usage.Ledger, watchers func(scope.Scope, schema.GroupResource) int, options Options) *Controller {
	return &Controller{
		Interface: next, usage: ledger, watchers: watchers, members: utilcache.NewLRUExpireCache(maxMembers),
		inFlight: newSemaphores(options.MaxInFlight), turns: newTurns(options.Turns),
	}
}

// NoteMembers remembers who has been authorized for something in a project. It must sit
// inside authorization. Fairness runs before it, and lets only these callers into the
// project's flow, so that a stranger cannot fill it. This works for every authorizer.
func (c *Controller) NoteMembers(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		s, _ := scope.From(req.Context())
		info, _ := request.RequestInfoFrom(req.Context())
		// Discovery and self reviews are open to everyone, so they prove nothing.
		if s.IsProject() && info.IsResourceRequest && !kinds.IsSelfReview(resourceOf(info)) {
			caller, _ := request.UserFrom(req.Context())
			c.members.Add(member{project: s.Name, user: caller.GetName()}, nil, memberFor)
		}
		next.ServeHTTP(w, req)
	})
}

func (c *Controller) isMember(s scope.Scope, u user.Info) bool {
	if home, ok := auth.HomeProject(u); ok {
		return home == s
	}
	_, ok := c.members.Get(member{project: s.Name, user: u.GetName()})
	return ok
}

// Handle runs execute when the request's turn comes, or returns without running it.
func (c *Controller) Handle(
	ctx context.Context, digest flowcontrol.RequestDigest,
	note func(*flowcontrolv1.FlowSchema, *flowcontrolv1.PriorityLevelConfiguration, string),
	estimate func() flowrequest.WorkEstimate, noteQueued fairqueuing.QueueNoteFn, execute func(),
) {
	s, _ := scope.From(ctx)
	if s.IsProject() {
		work, noteUpstream := c.estimate(s, digest.RequestInfo), note
		estimate = func() flowrequest.WorkEstimate { return work }
		note = func(matched *flowcontrolv1.FlowSchema, level *flowcontrolv1.PriorityLevelConfiguration, flow string) {
			// Upstream records this in the estimate that was replaced.
			flowmetrics.ObserveWorkEstimatedSeats(level.Name, matched.Name, work.MaxSeats())
			noteUpstream(matched, level, flow)
		}
	}
	// Upstream exempts system:masters, which the server's own clients are in.
	if !slices.Contains(digest.User.GetGroups(), user.SystemPrivilegedGroup) {
		flow := "user:" + digest.User.GetName()
		if s.IsProject() && c.isMember(s, digest.User) {
			flow = "project:" + s.Name
			// Without their groups, service accounts share the priority level of the project's users.
			digest.User = &user.DefaultInfo{Name: flow, Groups: slices.DeleteFunc(slices.Clone(digest.User.GetGroups()), auth.IsServiceAccountGroup)}
		}
		done, ok := c.wait(ctx, flow, s)
		if !ok {
			named := metav1.ObjectMeta{Name: flowLimitName}
			note(&flowcontrolv1.FlowSchema{ObjectMeta: named}, &flowcontrolv1.PriorityLevelConfiguration{ObjectMeta: named}, "")
			return
		}
		defer done()
	}
	c.Interface.Handle(ctx, digest, note, estimate, noteQueued, execute)
}

// wait holds a request back until its flow has room. Upstream shares out only the seats
// that come free, so one flow of stalled requests could otherwise keep them all.
func (c *Controller) wait(ctx context.Context, flow string, s scope.Scope) (done func(), ok bool) {
	leave, ok := c.inFlight.acquire(ctx, flow)
	if !ok || !s.IsProject() {
		return leave, ok
	}
	endTurn, ok := c.turns.take(ctx, flow)
	if !ok {
		leave()
		return nil, false
	}
	return func() {
		endTurn()
		leave()
	}, true
}

func (c *Controller) estimate(s scope.Scope, info *request.RequestInfo) flowrequest.WorkEstimate {
	work := flowrequest.WorkEstimate{InitialSeats: 1}
	switch info.Verb {
	case "list", "watch":
		if stored, _ := c.usage.Totals(s, resourceOf(info)); info.Name == "" {
			work.InitialSeats = uint64(min(1+stored.Bytes/bytesPerSeat, maxSeats))
		}
	case "create", "update", "patch", "delete", "deletecollection":
		if seats := c.watchers(s, resourceOf(info)) / watchesPerSeat; seats > 0 {
			work.FinalSeats = uint64(min(seats, maxSeats))
			work.AdditionalLatency = eventLatency * time.Duration(seats) / time.Duration(work.FinalSeats)
		}
	}
	return work
}

// RegisterWatch keeps projects' watchers off the bill of the platform's writes.
func (c *Controller) RegisterWatch(req *http.Request) flowcontrol.ForgetWatchFunc {
	if s, _ := scope.From(req.Context()); s.Type == scope.Project {
		return nil
	}
	return c.Interface.RegisterWatch(req)
}

func resourceOf(info *request.RequestInfo) schema.GroupResource {
	return schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}
}

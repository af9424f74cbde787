package activity

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/responsewriter"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/history/whose"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
)

// These note what storage is not told of: refusals, tokens, backends' objects, and the vendor's reads of Secrets.

// NoteRefusals wraps the authorizer of the handler chain. A stranger's refusals are not noted, or anybody could fill a tenant's history.
func (d *Diary) NoteRefusals(next authorizer.Authorizer) authorizer.Authorizer {
	return authorizer.AuthorizerFunc(func(ctx context.Context, asked authorizer.Attributes) (authorizer.Decision, string, error) {
		decision, reason, err := next.Authorize(ctx, asked)
		// With a Refusal the client gets something else, such as the 404 for a kind that does not exist.
		if decision != authorizer.DecisionAllow && asked.IsResourceRequest() && !auth.IsImpersonation(asked.GetVerb()) &&
			tenants.HasObject(request.Scope(ctx)) && request.From(ctx).Refusal == nil && !d.IsStranger(ctx) {
			d.noteRequest(ctx, asked.GetVerb(), true)
		}
		return decision, reason, err
	})
}

// noteRequest notes the request itself, as its URL describes it.
func (d *Diary) noteRequest(ctx context.Context, verb string, isRefused bool) {
	tenant, info := request.Tenant(ctx), request.Info(ctx)
	if tenant == nil {
		return
	}
	e := database.Entry{
		Tenant: d.Of(tenant), Verb: verb, Resource: resourceOf(ctx).String(), Namespace: info.Namespace, Name: info.Name,
		Details: database.Details{Subresource: info.Subresource, IsRefused: isRefused},
	}
	if resourceOf(ctx) == kinds.Namespaces {
		e.Namespace = "" // Upstream puts a Namespace in itself.
	}
	d.Note(ctx, e)
}

func resourceOf(ctx context.Context) schema.GroupResource {
	info := request.Info(ctx)
	return schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}
}

// Serve is the step for the requests that have been authorized.
func (d *Diary) Serve(w http.ResponseWriter, req *http.Request, next request.Next) error {
	ctx := req.Context()
	state, resource, verb := request.From(ctx), resourceOf(ctx), request.Info(ctx).Verb
	isRead := verb == "get" || verb == "list" || verb == "watch"
	switch {
	case resource.Resource == "", isRead && resource != kinds.Secrets, whose.IsLeftOut(resource):
	case tenants.IsServer(state.SignedIn):
		// The vendor chooses which project is a template, and who gets a copy.
		if tenant := request.Tenant(ctx); verb == "list" && tenant != nil && tenant.IsTemplate() {
			d.noteRequest(ctx, verb, false)
		}
	case state.Scope.IsAllProjects():
		state.OnShow = (&reading{Diary: d, ctx: ctx}).noteShown
	case !tenants.HasObject(state.Scope):
	case !isRead:
		return d.serveWrite(w, req, next)
	case d.isVendors(ctx, request.Attributes(ctx)):
		d.noteRequest(ctx, verb, false)
	}
	return next(w, req)
}

// isVendors reports whether a request is a provider's, or could rest on a platform grant, as impersonation does.
func (d *Diary) isVendors(ctx context.Context, asked authorizer.Attributes) bool {
	return request.PassOf(ctx) != nil || AuthorOf(ctx).Impersonator != "" || d.Authorizer.IsPlatformGranted(ctx, asked)
}

// NoteOldSecrets is for a request that is given Secrets from a project's past.
func (d *Diary) NoteOldSecrets(ctx context.Context, project database.Tenant) {
	asList := authorizer.AttributesRecord{User: request.Caller(ctx), Verb: "list", ResourceRequest: true, APIVersion: "v1", Resource: kinds.Secrets.Resource}
	if d.isVendors(ctx, asList) || d.isVendors(ctx, request.Attributes(ctx)) {
		d.Note(ctx, database.Entry{Tenant: project, Verb: "list", Resource: kinds.Secrets.String()})
	}
}

// wroteKey holds a flag that a change sets.
type wroteKey struct{}

func (d *Diary) serveWrite(w http.ResponseWriter, req *http.Request, next request.Next) error {
	ctx := req.Context()
	info := request.Info(ctx)
	if resourceOf(ctx) == kinds.Secrets && info.Verb != "create" && !request.IsPutback(ctx) && d.isVendors(ctx, request.Attributes(ctx)) {
		// A dry run, or a patch that changes nothing, is answered with the Secret. Even an error may tell of its values.
		wrote := &atomic.Bool{}
		req = req.WithContext(context.WithValue(ctx, wroteKey{}, wrote))
		defer func() {
			if !wrote.Load() {
				d.noteRequest(ctx, "get", false)
			}
		}()
	}
	answer := &codeRecorder{ResponseWriter: w}
	// The proxy panics if its client hangs up.
	defer func() { d.noteAnswer(req, answer.code) }()
	return next(responsewriter.WrapForHTTP1Or2(answer), req)
}

func (d *Diary) noteAnswer(req *http.Request, code int) {
	ctx := req.Context()
	info := request.Info(ctx)
	// A delete takes its options from its body, if it has one, so its URL proves nothing.
	isDryRun := req.Method != http.MethodDelete && req.URL.Query().Get("dryRun") != ""
	switch {
	case code == http.StatusForbidden:
		d.noteRequest(ctx, info.Verb, true)
	case code >= http.StatusMultipleChoices && ctx.Err() == nil:
		// Whether a backend has acted on a request whose client has left, nobody knows. So that one is noted.
	case resourceOf(ctx) == kinds.ServiceAccounts && info.Subresource == "token":
		d.noteRequest(ctx, Create, false) // Upstream issues one even to a dry run.
	case request.From(ctx).Resource.Origin == resources.Backend && !isDryRun:
		d.noteRequest(ctx, cmp.Or(asChange[info.Verb], info.Verb), false)
	}
}

var asChange = map[string]string{"patch": Update, "deletecollection": Delete}

type codeRecorder struct {
	http.ResponseWriter
	code int
}

func (r *codeRecorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r *codeRecorder) WriteHeader(code int) {
	r.code = code
	r.ResponseWriter.WriteHeader(code)
}

// reading is a list or a watch of Secrets over all projects. It is noted in each project that it is shown a Secret of.
type reading struct {
	*Diary
	ctx context.Context

	// A project's Secrets come together, and one entry is enough for them.
	mu       sync.Mutex
	last     string
	lastTime time.Time
}

func (r *reading) noteShown(key string, revision int64) {
	project := r.Source.Mirror.Root.Parse(key).Scope()
	r.mu.Lock()
	defer r.mu.Unlock()
	if project.Name == r.last && time.Since(r.lastTime) < time.Second {
		return
	}
	if now := r.Source.Mirror.Get(key); now != nil && now.Revision == revision {
		revision = r.Source.Mirror.Revision() // After a move, a Secret may seem older than its project.
	}
	if tenant, err := r.At(r.ctx, project, revision); err == nil {
		r.last, r.lastTime = project.Name, time.Now()
		r.Note(r.ctx, database.Entry{Tenant: tenant, Verb: request.Info(r.ctx).Verb, Resource: kinds.Secrets.String()})
	}
}

// Package activity notes who does what in a tenant, in the request that does it, and serves the entries.
package activity

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/history/whose"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
)

// The verbs of changes.
const (
	Create = "create"
	Update = "update"
	Delete = "delete"
	// Remove ends a deletion that has waited for finalizers.
	Remove = "remove"
)

// Diary never waits for the database. Its fields must be set before the server runs.
type Diary struct {
	whose.Finder
	Book       Book
	Authorizer *auth.Authorizer
	// IsStranger reports whether the caller has no access at all to the request's tenant.
	IsStranger func(context.Context) bool
}

// Author is who a request is for.
type Author struct {
	Name, Impersonator, Provider, Client string
	// Restore is the one that makes the request.
	Restore string
}

type authorKey struct{}

// OnBehalfOf is for a request that the server sends to its own handler, because somebody has asked for a restore.
func OnBehalfOf(ctx context.Context, author Author) context.Context {
	return context.WithValue(ctx, authorKey{}, author)
}

// AuthorOf returns the server itself outside a request.
func AuthorOf(ctx context.Context) Author {
	if author, isSet := ctx.Value(authorKey{}).(Author); isSet {
		return author
	}
	state, caller := request.From(ctx), request.Caller(ctx)
	if state == nil || caller == nil {
		return Author{Name: user.APIServerUser}
	}
	if tenants.IsServer(state.SignedIn) {
		return Author{Name: caller.GetName()} // It takes a user's name for what it does at that user's wish.
	}
	author := Author{Name: caller.GetName(), Client: state.UserAgent}
	if isImpersonated(ctx) {
		author.Impersonator = state.SignedIn.GetName()
	}
	if state.Pass != nil {
		author.Provider = state.Pass.Account().Name
	}
	return author
}

// isImpersonated is true too for somebody who keeps their name, and takes other groups.
func isImpersonated(ctx context.Context) bool {
	signedIn, caller := request.From(ctx).SignedIn, request.Caller(ctx)
	return signedIn != nil && (signedIn.GetName() != caller.GetName() || !slices.Equal(signedIn.GetGroups(), caller.GetGroups()))
}

// Note adds an entry for what the caller of a request has just done. It needs its Tenant, its Verb and its target.
func (d *Diary) Note(ctx context.Context, e database.Entry) {
	author, details := AuthorOf(ctx), &e.Details
	e.Actor, details.Impersonator, details.Provider, details.Client, details.Restore = author.Name, author.Impersonator, author.Provider, author.Client, author.Restore
	for _, text := range []*string{
		&e.Verb, &e.Actor, &e.Resource, &e.Namespace, &e.Name, &details.Subresource, &details.Impersonator, &details.Client, &details.Cause.Kind, &details.Cause.Name,
	} {
		*text = database.Text(*text)
	}
	details.Cause.UID = types.UID(database.Text(string(details.Cause.UID)))
	if e.Revision == 0 {
		e.Revision = d.Source.Mirror.Revision() + 1
	}
	if e.Deleted != "" && e.Actor != user.APIServerUser && whose.GivesAccess(schema.ParseGroupResource(e.Resource)) {
		// An undelete goes by this entry, to leave the access revoked. A tenant that is going takes no new objects, so there are few.
		if live := d.Live(e.Tenant); live != nil && live.Phase.IsDeleting() {
			d.Book.addInFull(e, time.Now())
			return
		}
	}
	tenant := request.Tenant(ctx)
	if tenant == nil || tenant.UID != e.Tenant.UID || !e.Tenant.IsProject() {
		tenant = d.LimitsOf(e.Tenant, database.Terms{})
	}
	d.Book.add(e, tenant.Limit(limits.ActivitiesPerDay).Value, time.Now())
}

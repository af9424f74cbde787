package server

import (
	"context"
	"fmt"

	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/tenantplane/tenantplane/internal/history"
	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/history/whose"
	"github.com/tenantplane/tenantplane/internal/projectapis/stores"
)

// historyLocation takes the flag as text, because pflag's own error would quote a URL with its password.
func (o *options) historyLocation() (location database.Location, err error) {
	if o.given.Changed("history-database") {
		err = location.Set(string(o.historyDatabase))
	}
	if err != nil {
		return location, fmt.Errorf("--history-database: %w", err)
	}
	return location, nil
}

// secretFlag is a value that no log and no /flagz shows.
type secretFlag string

func (s *secretFlag) Set(text string) error {
	*s = secretFlag(text)
	return nil
}

func (*secretFlag) String() string { return "" }
func (*secretFlag) Type() string   { return "URL" }

// createHistory comes before anything that writes is given the source.
func (a *assembly) createHistory() (err error) {
	options := history.Options{Finder: whose.Finder{Source: a.source, Directory: a.directory}, Installation: a.installation.ID, Usage: a.usage}
	options.Location, err = a.options.historyLocation()
	if err != nil {
		return err
	}
	if a.embedded != nil && !options.Location.IsSet() && !options.Location.IsNone {
		options.Location.File, options.HasRoomFor = a.dir.History(), a.embedded.Disk.HasRoomFor
	}
	a.historyAt = options.Location
	a.history, err = history.New(options)
	if err == nil {
		a.source.Journal = a.history.Journal()
	}
	return err
}

func (a *assembly) historyStorage() (map[string]rest.Storage, error) {
	return a.history.Storage(history.Dependencies{
		Tenancy: a.tenancy, Authorizer: a.authorizer, Suspensions: a.suspensions, HeldNames: a.heldNames, SignUps: a.signUps,
		IsStranger: a.strangers.IsStranger, Decode: stores.DecodeAny,
		CheckServed: func(ctx context.Context, asked authorizer.Attributes) error { return a.guard.Check(ctx, asked).Refusal },
	})
}

func (a *assembly) runHistoryController(ctx context.Context) {
	a.history.RunController(ctx, a.aggregator.GenericAPIServer.Handler.FullHandlerChain)
}

func (a *assembly) describeHistory() string {
	switch {
	case a.historyAt.File != "":
		return "in the data directory"
	case a.historyAt.IsSet():
		return a.historyAt.String()
	default:
		return "none, so no activity, restore or undelete (turn it on with --history-database=postgres://...)"
	}
}

package server

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/healthz"

	"github.com/tenantplane/tenantplane/internal/backends"
	"github.com/tenantplane/tenantplane/internal/discoverypolicy/policyset"
	"github.com/tenantplane/tenantplane/internal/request/budget"
	"github.com/tenantplane/tenantplane/internal/server/parts"
	"github.com/tenantplane/tenantplane/internal/storage"
)

// serve runs the HTTP server and the parts until ctx ends or one of them fails, and then drains.
func (a *assembly) serve(ctx context.Context) error {
	server := a.aggregator.GenericAPIServer
	server.Handler.NonGoRestfulMux.Handle(policyset.Path, a.policy)
	server.Handler.NonGoRestfulMux.Handle(budget.TopPath, a.budgets)
	server.Handler.NonGoRestfulMux.Handle(storage.CensusPath, storage.Census{Source: a.source, OldValues: a.history.Census})
	// The parts' readiness checks must be added before PrepareRun, and OpenAPI is installed after it.
	a.monitor = &backends.Monitor{Caller: a.caller, Client: a.apiServices, Registry: a.backends, OpenAPI: &backends.OpenAPI{CRDs: a.crds}}
	list, err := parts.NewList(a.startOrder()...)
	if err != nil {
		return err
	}
	// The hook's context outlasts ctx: it ends once requests have drained.
	listening := make(chan context.Context, 1)
	err = errors.Join(
		server.AddReadyzChecks(append(list.Checks(), healthz.NamedCheck("tenants", list.Check), healthz.NamedCheck("current", a.gate.CheckCurrent))...),
		server.AddPostStartHook("start-tenantplane", func(hook genericapiserver.PostStartHookContext) error {
			listening <- hook
			return nil
		}),
		server.AddPreShutdownHook("stop-tenantplane-controllers", func() error {
			list.StopEarly()
			return nil
		}))
	if err != nil {
		return err
	}
	// The aggregator's own PrepareRun would start its OpenAPI controllers.
	prepared := server.PrepareRun()
	if err := a.monitor.OpenAPI.Install(server, a.generic); err != nil {
		return err
	}

	// Upstream ends the process if it is stopped while it starts, and the cause would never be printed. So it is left running.
	failedToStart, stopped := make(chan error, 1), make(chan error, 1)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return prepared.RunWithContext(ctx) })
	group.Go(func() error {
		select {
		case untilDrained := <-listening:
			err := list.Run(untilDrained, a.printBanner)
			if err != nil && !a.gate.HasStarted() {
				failedToStart <- err
				return nil
			}
			return err
		case <-ctx.Done():
			return nil
		}
	})
	go func() { stopped <- group.Wait() }()
	select {
	case err := <-failedToStart:
		return err
	case err := <-stopped:
		return err
	}
}

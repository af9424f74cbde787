// Package history remembers who changed what in each tenant, and the way back to any moment.
//
//	requests --> activity --+
//	                        +--> recorder --> database --> past --> restore
//	mirror -----------------+                    ^
//	                             retention, sealing, metering
//
// This package joins those, and is all that the server's wiring needs.
package history

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/customers"
	"github.com/tenantplane/tenantplane/internal/customers/heldnames"
	"github.com/tenantplane/tenantplane/internal/customers/signup"
	"github.com/tenantplane/tenantplane/internal/datadir/embeddedetcd"
	"github.com/tenantplane/tenantplane/internal/history/activity"
	"github.com/tenantplane/tenantplane/internal/history/api"
	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/history/metering"
	"github.com/tenantplane/tenantplane/internal/history/past"
	"github.com/tenantplane/tenantplane/internal/history/recorder"
	"github.com/tenantplane/tenantplane/internal/history/restore"
	"github.com/tenantplane/tenantplane/internal/history/retention"
	"github.com/tenantplane/tenantplane/internal/history/sealing"
	"github.com/tenantplane/tenantplane/internal/history/whose"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/storage"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
)

// The room that a database in the data directory leaves on its disk, which etcd needs more.
const (
	// With less than this, the heaviest organizations lose their oldest values.
	roomToKeep = 512 << 20
	// With less than this, nothing is recorded.
	roomToRecord = 192 << 20
)

// History does nothing, and says so, if it has no database.
type History struct {
	db       *database.DB
	finder   whose.Finder
	diary    *activity.Diary
	recorder *recorder.Recorder
	keeper   *retention.Keeper
	restorer *restore.Restorer
	meter    *metering.Meter
}

// Options are what must be known before the mirror runs.
type Options struct {
	whose.Finder
	Location     database.Location
	Installation string
	// Usage must have been subscribed to the mirror.
	Usage *usage.Ledger
	// HasRoomFor reports whether the data directory's disk has so many bytes free. It is needed only for a database that is there.
	HasRoomFor func(bytes int64) bool
}

// New connects to nothing. The caller closes it.
func New(o Options) (*History, error) {
	h := &History{finder: o.Finder, diary: &activity.Diary{Finder: o.Finder}}
	if !o.Location.IsSet() {
		return h, nil
	}
	var err error
	h.db, err = database.Open(o.Location)
	if err != nil {
		return nil, err
	}
	hasRoom := func(bytes int64) func() bool { return func() bool { return !h.db.IsLocal() || o.HasRoomFor(bytes) } }
	h.keeper = &retention.Keeper{Finder: o.Finder, DB: h.db, HasRoom: hasRoom(roomToKeep)}
	h.recorder = recorder.New(recorder.Options{
		Finder: o.Finder, DB: h.db, Book: &h.diary.Book, Installation: o.Installation, HasRoom: hasRoom(roomToRecord), OnGrowth: h.keeper.NoteGrowth,
	})
	h.meter = &metering.Meter{Finder: o.Finder, DB: h.db, Usage: o.Usage, HasRoom: hasRoom(roomToRecord)}
	o.Source.Mirror.Subscribe(h.meter.Record)
	return h, nil
}

// InFile is for backups, which hold a data directory's history.
func InFile(file string) embeddedetcd.History { return database.File(file) }

// stopTimeout is how long a shutdown waits for the database.
const stopTimeout = 5 * time.Second

// Close comes after Run has returned.
func (h *History) Close() error {
	if h.db == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	if err := h.meter.Send(ctx); err != nil {
		klog.InfoS("The last seconds of usage may not be billed", "reason", err)
	}
	return h.db.Close()
}

// Journal is nil with no database.
func (h *History) Journal() objects.Journal {
	if h.db == nil {
		return nil
	}
	return h.diary
}

// Dependencies are the rest of what history needs.
type Dependencies struct {
	Tenancy     *storage.Tenancy
	Authorizer  *auth.Authorizer
	Suspensions *customers.Suspensions
	HeldNames   *heldnames.Holds
	SignUps     *signup.SignUps
	IsStranger  func(context.Context) bool
	CheckServed func(context.Context, authorizer.Attributes) error
	Decode      func(schema.GroupResource, []byte) (*unstructured.Unstructured, error)
}

// Storage returns the resources, by name, for the group tenantplane.io. It must be called before the server runs.
func (h *History) Storage(d Dependencies) (map[string]rest.Storage, error) {
	h.diary.Authorizer, h.diary.IsStranger = d.Authorizer, d.IsStranger
	h.restorer = &restore.Restorer{
		Past:   past.Past{Finder: h.finder, DB: h.db, Usage: d.Tenancy.Usage, Sync: h.recorder.Sync, Decode: d.Decode},
		Access: past.Access{Authorizer: d.Authorizer, CheckServed: d.CheckServed},
		Diary:  h.diary, Resolver: d.Tenancy.Resolver, Suspensions: d.Suspensions, IsHeldForOthers: d.HeldNames.IsHeldForOthers, Purge: d.Tenancy.Purge,
	}
	if h.db != nil {
		h.meter.IsGuest = d.Authorizer.Guests.IsGuestOf
	}
	served := &api.API{
		Restorer: h.restorer, Keeper: h.keeper, Meter: h.meter, Authorizer: d.Authorizer,
		WasOwner: d.HeldNames.WasOwner, CheckMayBringBack: d.SignUps.CheckMayBringBack,
	}
	return served.Storage(), api.AddFields(customers.Scheme)
}

// Serve is the step that notes what requests do.
func (h *History) Serve(w http.ResponseWriter, req *http.Request, next request.Next) error {
	if h.db == nil {
		return next(w, req)
	}
	return h.diary.Serve(w, req, next)
}

// Meter is the step that puts a request on its project's bill.
func (h *History) Meter(w http.ResponseWriter, req *http.Request, next request.Next) error {
	if h.db == nil {
		return next(w, req)
	}
	return h.meter.Serve(w, req, next)
}

// NoteRefusals wraps the authorizer of the handler chain.
func (h *History) NoteRefusals(next authorizer.Authorizer) authorizer.Authorizer {
	if h.db == nil {
		return next
	}
	return h.diary.NoteRefusals(next)
}

// startTimeout is how long a start waits for the database.
const startTimeout = 3 * time.Second

// Check fails only for a database that answers, and must not be used. One that is away keeps no server from starting.
func (h *History) Check(ctx context.Context) error {
	if h.db == nil || !h.recorder.HasRoom() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if err := h.db.Prepare(ctx, h.recorder.Installation); errors.Is(err, database.ErrNotOurs) {
		return fmt.Errorf("history's database, %s: %w", h.db.Location, err)
	}
	return nil
}

// Run is for every replica, once the mirror has loaded.
func (h *History) Run(ctx context.Context) {
	if h.db != nil {
		together(ctx, h.recorder.Run, h.keeper.RunLimits, h.meter.Run)
	}
	<-ctx.Done()
}

// RunController is for one replica. handler is the server's whole chain.
func (h *History) RunController(ctx context.Context, handler http.Handler) {
	if h.db != nil {
		h.restorer.Handler = handler
		together(ctx, h.restorer.Run, h.keeper.RunExpiry, h.meter.RunController)
	}
}

func together(ctx context.Context, tasks ...func(context.Context)) {
	var running sync.WaitGroup
	for _, run := range tasks {
		running.Go(func() { run(ctx) })
	}
	running.Wait()
}

// RunEncryption is for one replica of a server that encrypts anything. The configuration can change while it runs.
func (h *History) RunEncryption(ctx context.Context) {
	const retryAfter, lookAgainAfter = 2 * time.Second, time.Hour
	for h.db != nil && ctx.Err() == nil {
		pause := lookAgainAfter
		if err := h.sealer().EncryptClear(ctx, h.db); err != nil {
			klog.FromContext(ctx).V(2).Info("Cannot encrypt old values yet", "reason", err)
			pause = retryAfter
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

func (h *History) sealer() *sealing.Sealer { return &sealing.Sealer{Source: h.finder.Source} }

// Census counts the old values by resource and by key.
func (h *History) Census(ctx context.Context) ([]storage.Count, error) {
	if h.db == nil {
		return nil, nil
	}
	if _, err := h.recorder.Sync(ctx); err != nil {
		return nil, err
	}
	return h.sealer().Census(ctx, h.db)
}

// Migrate gives a resource's old values the current key, those that a migration has just made included.
func (h *History) Migrate(ctx context.Context, resource schema.GroupResource) error {
	if h.db == nil {
		return nil
	}
	if _, err := h.recorder.Sync(ctx); err != nil {
		return err
	}
	return h.sealer().Migrate(ctx, h.db, resource)
}

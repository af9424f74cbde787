// Package stores keeps a project's definitions, and the objects of its own kinds, in keys.OwnFolder.
package stores

import (
	"cmp"
	"context"
	"io"
	"path"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	upstream "k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// heapPerDefaultedByte is about what a byte of JSON takes once it is decoded.
const heapPerDefaultedByte = 8

// Stores needs all of its fields.
type Stores struct {
	Tenancy *storage.Tenancy
	Index   *projectapis.Index
	// Sees reports whether the tenant of a request is shown a version of one of the platform's custom resources.
	Sees func(context.Context, schema.GroupVersionResource) bool
	// MayHideVersions is false while no policy names any.
	MayHideVersions func() bool
}

// Open takes the place of the usual Opener, and sends a project's requests for definitions to its own.
func (s Stores) Open(config objects.Config) (upstream.Interface, error) {
	resource := config.GroupResource
	if !kinds.IsDefinition(resource) {
		return s.Tenancy.Open(config)
	}
	if resource == kinds.CRDs {
		config.Transformer, config.Weigh = WithCompression(resource, config.Transformer), weighCRD
	}
	platform, platformErr := s.Tenancy.OpenFolder(config)
	own, err := s.openOwn(resource, config)
	if err := cmp.Or(platformErr, err); err != nil {
		return nil, err
	}
	store := s.Tenancy.NewStore(resource, config.ResourcePrefix, platform, own)
	if resource == kinds.CRDs {
		return visibleCRDs{Store: store, Stores: s, ofPlatform: platform.Editing(hideOthersObjects)}, nil
	}
	return store, nil
}

// OfKind returns the storage of a project's own kind, for whichever project a request is in. It starts nothing, and needs no destroying.
func (s Stores) OfKind(customResources generic.RESTOptionsGetter, cost projectapis.Cost) generic.RESTOptionsGetter {
	return storage.Using(uncounted{RESTOptionsGetter: customResources}, func(config objects.Config) (upstream.Interface, error) {
		resource := config.GroupResource
		config.GroupResource = keys.OwnKinds
		config.Weigh = func(ctx context.Context, record *mirror.Record, heap int64) int64 {
			return heap + addedBy(ctx, cost, record)
		}
		if cost.Defaults.PerItem > 0 {
			config.Codec = boundedCodec{Codec: config.Codec, defaults: cost.Defaults}
		}
		own, err := s.openOwn(resource, config)
		own.CheckTakes = func(ctx context.Context) error { return s.Index.CheckTakesObjects(ctx, resource) }
		return s.Tenancy.NewStore(resource, config.ResourcePrefix, storage.Folder{}, own), err
	})
}

func (s Stores) openOwn(resource schema.GroupResource, config objects.Config) (folder storage.Folder, err error) {
	folder.Prefix = "/" + keys.OwnFolder
	folder.PrefixOf = func(project scope.Scope) string {
		return path.Join(folder.Prefix, project.Name, resource.Group, resource.Resource)
	}
	config.ResourcePrefix, config.Treat = folder.Prefix, storage.TreatmentOf(resource, false)
	folder.Store, err = objects.NewStore(s.Tenancy.Source, config)
	return folder, err
}

// addedBy is the memory of an object's defaults and, in a table, of the copies that its cells can make of it.
func addedBy(ctx context.Context, cost projectapis.Cost, record *mirror.Record) int64 {
	stored := record.Value()
	defaulted := min(cost.Defaults.AddedTo(stored), projectapis.MaxDefaulted)
	if state := request.From(ctx); state != nil && state.AsksForTable {
		return heapPerDefaultedByte*defaulted + cost.Columns*(record.Size+defaulted)
	}
	return heapPerDefaultedByte * defaulted
}

// uncounted spares each kind the goroutine that counts its objects.
type uncounted struct{ generic.RESTOptionsGetter }

func (u uncounted) GetRESTOptions(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	options, err := u.RESTOptionsGetter.GetRESTOptions(resource, example)
	options.CountMetricPollPeriod = 0
	return options, err
}

// boundedCodec stores nothing that it would refuse to read.
type boundedCodec struct {
	runtime.Codec
	defaults projectapis.Defaults
}

func (c boundedCodec) Decode(data []byte, kind *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	if err := c.defaults.Check(data); err != nil {
		return nil, nil, err
	}
	return c.Codec.Decode(data, kind, into)
}

func (c boundedCodec) Encode(object runtime.Object, out io.Writer) error {
	data, err := runtime.Encode(c.Codec, object)
	if err := cmp.Or(err, c.defaults.Check(data)); err != nil {
		return err
	}
	_, err = out.Write(data)
	return err
}

// Package objects turns the mirror's bytes into API objects, in the request that asked for them.
//
// Its Store is upstream's storage interface. Reads and watches come from the mirror, and
// writes go through upstream's etcd store. An object that cannot be read fails one request at most.
package objects

import (
	"cmp"
	"context"
	"path"
	"strings"

	"go.etcd.io/etcd/client/v3/kubernetes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/etcd3"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"

	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

// Source is where every store's objects are.
type Source struct {
	Etcd   *kubernetes.Client
	Mirror *mirror.Mirror
	// TransformerOf decrypts a resource.
	TransformerOf func(schema.GroupResource) value.Transformer
	// Journal may be nil.
	Journal Journal
}

// Config describes one resource in one version.
type Config struct {
	storagebackend.ConfigForResource
	ResourcePrefix     string
	NewObject, NewList func() runtime.Object
	// Alive ends when the store is destroyed, as it is whenever its CRD changes. That ends its watches.
	Alive context.Context
	// IsShared is true if one set of objects serves all tenants.
	IsShared bool
	// Weigh, if set, corrects the estimate of the memory that a record takes in the answer to a request.
	Weigh func(ctx context.Context, record *mirror.Record, heap int64) int64
	// Treat says what a request gets in place of an object that cannot be read. It asks for one object, or for many.
	Treat func(ctx context.Context, many bool) Treatment
}

// Store stores one resource. It takes the keys as they are stored, and knows nothing of who may see them.
type Store struct {
	// The writer's own Get, GetList, Watch and Stats are never called.
	storage.Interface
	*decoder

	source         Source
	prefix         string // Of the stored keys.
	resourcePrefix string // Below prefix, with a slash at each end.
	held           bool
	treat          func(ctx context.Context, many bool) Treatment
	// keep, if set, narrows lists and watches before anything is decoded.
	keep func(keys.Location, *mirror.Record) bool
	// sights, if set, narrow them further by each object's labels.
	sights func(*mirror.Record) []Sight
	// markers are those of the circle that a view is confined to.
	markers mirror.Markers
	lens    Lens
	// also are further keys that watches follow. The mirror must hold their values.
	also  []mirror.Span
	alive context.Context
	// stamping is the view for a request that spans projects.
	stamping *Store
}

// NewStore starts nothing.
func NewStore(source Source, config Config) (*Store, error) {
	transformer, versioner, codec := cmp.Or(config.Transformer, NoEncryption), storage.APIObjectVersioner{}, config.Codec
	if !config.IsShared {
		codec = runtime.NewCodec(WithoutStamp(codec), codec)
	}
	client := &kubernetes.Client{Client: source.Etcd.Client, Kubernetes: checkedPuts{Interface: source.Etcd.Kubernetes, source: source}}
	writer, err := etcd3.New(client, nil, codec, config.NewObject, config.NewList, config.Prefix, config.ResourcePrefix,
		config.GroupResource, transformer, config.LeaseManagerConfig, etcd3.NewDefaultDecoder(codec, versioner), versioner)
	if err != nil {
		return nil, err
	}
	prefix := string(keys.NewRoot(config.Prefix))
	collection := path.Join(prefix, config.ResourcePrefix) + "/"
	// A series that starts at zero lets an alert see the first one.
	metrics.UnreadableObjects.WithLabelValues(config.GroupResource.Group, config.GroupResource.Resource).Add(0)
	store := &Store{
		Interface: writer,
		decoder: &decoder{
			mirror: source.Mirror, resource: config.GroupResource, transformer: transformer, codec: codec, weigh: config.Weigh,
			newObject: config.NewObject, finish: AsInItsProject,
		},
		source: source, prefix: prefix, resourcePrefix: config.ResourcePrefix + "/",
		held:  source.Mirror.Holds(source.Mirror.Root.Parse(collection).CollectionResource()),
		treat: config.Treat, alive: config.Alive,
	}
	store.stamping = store.Editing(stampFromKey)
	return store, nil
}

// NoEncryption refuses a value that is encrypted, as upstream's does.
var NoEncryption = identity.NewEncryptCheckTransformer()

// NewObject returns an empty one.
func (s *Store) NewObject() runtime.Object { return s.newObject() }

// Where returns a view whose lists and watches pass over the records that keep refuses.
func (s *Store) Where(keep func(keys.Location, *mirror.Record) bool) *Store {
	view := *s
	view.keep = keep
	return &view
}

// AlsoWatching returns a view whose watches follow a span of another collection too, which holds the same kind.
func (s *Store) AlsoWatching(span mirror.Span) *Store {
	view := *s
	view.also = []mirror.Span{span}
	return &view
}

// Editing returns a view that changes each object once it is decoded. Make it once, as each view shares its objects with no other.
func (s *Store) Editing(edit func(metav1.Object, keys.Location)) *Store {
	view, own := *s, *s.decoder
	own.finish = func(object metav1.Object, at keys.Location) {
		s.finish(object, at)
		edit(object, at)
	}
	view.decoder = &own
	return &view
}

func (s *Store) keeps(record *mirror.Record) bool {
	return record != nil && (s.keep == nil || s.keep(s.locate(record), record))
}

func (s *Store) span(key string, recursive bool) (mirror.Span, error) {
	key, err := storage.PrepareKey(s.resourcePrefix, key, recursive)
	return mirror.Span{Key: s.prefix + strings.TrimPrefix(key, "/"), IsPrefix: recursive}, err
}

// Stats counts the objects of every tenant.
func (s *Store) Stats(context.Context) (storage.Stats, error) {
	span, err := s.span(s.resourcePrefix, true)
	if err != nil {
		return storage.Stats{}, err
	}
	// Upstream asks once at the start, and then not for a minute.
	if err := s.mirror.Await(s.alive, 0); err != nil {
		return storage.Stats{}, err
	}
	stats := s.mirror.StatsOf(span.Key)
	return storage.Stats{ObjectCount: stats.Objects, EstimatedAverageObjectSizeBytes: stats.Bytes / max(stats.Objects, 1)}, nil
}

// EnableResourceSizeEstimation has nothing to do, as the mirror knows every size.
func (s *Store) EnableResourceSizeEstimation(storage.KeysFunc) error { return nil }

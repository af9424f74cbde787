package flat

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metainternalversionscheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	utilflowcontrol "k8s.io/apiserver/pkg/util/flowcontrol"
	"k8s.io/utils/ptr"

	"github.com/tenantplane/tenantplane/internal/request"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// longestEmptyWatch ends a watch that has set no timeout, as upstream would.
const longestEmptyWatch = 30 * time.Minute

func nameOf(kind tenantplane.EmptyKind) schema.GroupVersionResource {
	return schema.FromAPIVersionAndKind(kind.APIVersion, kind.Kind).GroupVersion().WithResource(kind.Resource)
}

// emptyKind returns nil if a provider has none of that name. A review may leave the version out.
func (p *provider) emptyKind(asked schema.GroupVersionResource) *tenantplane.EmptyKind {
	for i, kind := range p.Spec.EmptyKinds {
		if name := nameOf(kind); name == asked || name.GroupResource() == asked.GroupResource() && (asked.Version == "" || asked.Version == "*") {
			return &p.Spec.EmptyKinds[i]
		}
	}
	return nil
}

func discoveryOf(kind tenantplane.EmptyKind) apidiscoveryv2.APIResourceDiscovery {
	name := nameOf(kind)
	listed := apidiscoveryv2.APIResourceDiscovery{
		Resource: name.Resource, SingularResource: strings.ToLower(kind.Kind), Scope: apidiscoveryv2.ScopeNamespace, Verbs: verbsToRead,
		ResponseKind: &metav1.GroupVersionKind{Group: name.Group, Version: name.Version, Kind: kind.Kind},
	}
	if kind.ClusterScoped {
		listed.Scope = apidiscoveryv2.ScopeCluster
	}
	return listed
}

// IsForEmptyKind picks the requests for ServeEmpty.
func IsForEmptyKind(req *http.Request) bool {
	v := visitOf(req.Context())
	return v != nil && v.empty != nil
}

// ServeEmpty is the step that answers for an empty kind. It answers in JSON, which every client also accepts.
func (c *Cluster) ServeEmpty(w http.ResponseWriter, req *http.Request, _ request.Next) error {
	v, info := visitOf(req.Context()), request.Info(req.Context())
	var options metainternalversion.ListOptions
	if err := metainternalversionscheme.ParameterCodec.DecodeParameters(req.URL.Query(), metav1.SchemeGroupVersion, &options); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	kind := metav1.TypeMeta{APIVersion: v.empty.APIVersion, Kind: v.empty.Kind}
	if strings.Contains(req.Header.Get("Accept"), "as=PartialObjectMetadata") {
		kind = metav1.TypeMeta{APIVersion: metav1.SchemeGroupVersion.String(), Kind: "PartialObjectMetadata"}
	}
	version := strconv.FormatInt(c.Source.Mirror.Revision(), 10)
	switch info.Verb {
	case "list":
		kind.Kind += "List"
		list := metav1.PartialObjectMetadataList{TypeMeta: kind, ListMeta: metav1.ListMeta{ResourceVersion: version}, Items: []metav1.PartialObjectMetadata{}}
		responsewriters.WriteRawJSON(http.StatusOK, list, w)
	case "watch":
		watchNothing(req.Context(), w, options, &metav1.PartialObjectMetadata{TypeMeta: kind, ObjectMeta: metav1.ObjectMeta{ResourceVersion: version}})
	case "create", "deletecollection":
		return apierrors.NewForbidden(v.resource, "", errors.New("this kind is always empty in a flat cluster"))
	default:
		return apierrors.NewNotFound(v.resource, info.Name)
	}
	return nil
}

func watchNothing(ctx context.Context, w http.ResponseWriter, options metainternalversion.ListOptions, bookmark *metav1.PartialObjectMetadata) {
	utilflowcontrol.WatchInitialized(ctx)
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	w.WriteHeader(http.StatusOK)
	if ptr.Deref(options.SendInitialEvents, false) && options.AllowWatchBookmarks {
		bookmark.Annotations = map[string]string{metav1.InitialEventsAnnotationKey: "true"}
		// A failure ends the context.
		_ = json.NewEncoder(w).Encode(metav1.WatchEvent{Type: string(watch.Bookmark), Object: runtime.RawExtension{Object: bookmark}})
	}
	w.(http.Flusher).Flush()

	timeout := longestEmptyWatch
	if seconds := ptr.Deref(options.TimeoutSeconds, 0); seconds > 0 && seconds < int64(timeout.Seconds()) {
		timeout = time.Duration(seconds) * time.Second
	}
	var shuttingDown <-chan struct{}
	if signal := apirequest.ServerShutdownSignalFrom(ctx); signal != nil {
		shuttingDown = signal.ShuttingDown()
	}
	select {
	case <-time.After(timeout):
	case <-shuttingDown:
	case <-ctx.Done():
	}
}

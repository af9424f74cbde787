package garbage

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"

	"github.com/tenantplane/tenantplane/internal/kinds"
	"github.com/tenantplane/tenantplane/pkg/allprojects"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// joinIdentities joins an object's UID, and its owners' names and UIDs, to its project.
// An informer may transform an object twice, and the server's UIDs never hold the separator.
func joinIdentities(project string, object *metav1.PartialObjectMetadata) {
	if joined, _ := allprojects.SplitName(string(object.UID)); joined != "" {
		return
	}
	object.UID = types.UID(allprojects.JoinName(project, string(object.UID)))
	for i := range object.OwnerReferences {
		owner := &object.OwnerReferences[i]
		owner.Name, owner.UID = allprojects.JoinName(project, owner.Name), types.UID(allprojects.JoinName(project, string(owner.UID)))
	}
}

func bare(joined string) string {
	_, name := allprojects.SplitName(joined)
	return name
}

// splittingClient sends each of the collector's requests to the project in the object's name.
type splittingClient struct {
	routed    metadata.Interface
	joined    bool // False at the platform, where a name may hold the separator and mean nothing by it.
	isBackend func(schema.GroupVersion) bool
}

func (c splittingClient) Resource(resource schema.GroupVersionResource) metadata.Getter {
	return splittingResource{ResourceInterface: c.routed.Resource(resource), client: c, resource: resource}
}

// splittingResource overrides the three calls that the collector makes. Any other has no scope, and fails.
type splittingResource struct {
	metadata.ResourceInterface
	client   splittingClient
	resource schema.GroupVersionResource
}

func (r splittingResource) Namespace(namespace string) metadata.ResourceInterface {
	r.ResourceInterface = r.client.routed.Resource(r.resource).Namespace(namespace)
	return r
}

func (r splittingResource) split(ctx context.Context, joined string) (scoped context.Context, project, name string) {
	if !r.client.joined {
		return scope.WithScope(ctx, scope.ForPlatform()), "", joined
	}
	project, name = allprojects.SplitName(joined)
	return scope.WithScope(ctx, scope.ForProject(project)), project, name
}

func (r splittingResource) Get(ctx context.Context, joined string, opts metav1.GetOptions, _ ...string) (*metav1.PartialObjectMetadata, error) {
	ctx, project, name := r.split(ctx, joined)
	platformWide := kinds.ClassOf(r.resource.GroupResource()) != kinds.PerProject
	if platformWide {
		// The project's URL would answer 404, and the collector would delete the dependents.
		ctx = scope.WithScope(ctx, scope.ForPlatform())
	}
	object, err := r.ResourceInterface.Get(ctx, name, opts)
	if err != nil {
		return nil, err
	}
	if platformWide && r.client.joined || r.client.isBackend(r.resource.GroupVersion()) {
		// It is only an owner here. With owners of its own, the collector might delete it.
		object.OwnerReferences, object.Finalizers = nil, nil
	}
	if r.client.joined {
		object.Name = joined
		joinIdentities(project, object)
	}
	return object, nil
}

func (r splittingResource) Delete(ctx context.Context, joined string, opts metav1.DeleteOptions, _ ...string) error {
	ctx, _, name := r.split(ctx, joined)
	if r.client.joined && opts.Preconditions != nil && opts.Preconditions.UID != nil {
		opts.Preconditions = opts.Preconditions.DeepCopy()
		*opts.Preconditions.UID = types.UID(bare(string(*opts.Preconditions.UID)))
	}
	return r.ResourceInterface.Delete(ctx, name, opts)
}

// Patch returns the object with bare names. The collector does not read it.
func (r splittingResource) Patch(
	ctx context.Context, joined string, patchType types.PatchType, patch []byte, opts metav1.PatchOptions, _ ...string,
) (_ *metav1.PartialObjectMetadata, err error) {
	ctx, _, name := r.split(ctx, joined)
	if r.client.joined {
		patch, err = withBareIdentities(patch)
		if err != nil {
			return nil, err
		}
	}
	return r.ResourceInterface.Patch(ctx, name, patchType, patch, opts)
}

// withBareIdentities uses maps because a patch holds directives and nulls that no type keeps.
func withBareIdentities(patch []byte) ([]byte, error) {
	var body struct {
		Metadata map[string]any `json:"metadata"`
	}
	if err := json.Unmarshal(patch, &body); err != nil {
		return nil, err
	}
	owners, _ := body.Metadata["ownerReferences"].([]any)
	for _, identity := range append([]any{body.Metadata}, owners...) {
		fields, _ := identity.(map[string]any)
		for _, key := range []string{"name", "uid"} {
			if joined, ok := fields[key].(string); ok {
				fields[key] = bare(joined)
			}
		}
	}
	return json.Marshal(body)
}

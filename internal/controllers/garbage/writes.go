package garbage

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
)

// requestTimeout keeps a hung webhook from keeping a worker.
const requestTimeout = 15 * time.Second

// Each write names the resourceVersion that was read, so it fails if its reason no longer holds.

func (p *pass) clientFor(object *node) (metadata.ResourceInterface, error) {
	at := object.at
	if isInBackend(object.key) {
		// The mirror will not tell of this write, and it may be what an owner waits for.
		p.sweep.unfinished = errLookAgain
		return p.Client.Resource(object.backend.GroupVersionResource).Namespace(at.Namespace), nil
	}
	if stored, isServed := p.served.Stored(at.Resource); isServed {
		return p.Client.Resource(stored.GroupVersionResource).Namespace(at.Namespace), nil
	}
	return nil, fmt.Errorf("%w: its kind is not served", errLookAgain)
}

func (p *pass) patch(ctx context.Context, object *node, patch clients.MetadataPatch) error {
	client, err := p.clientFor(object)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	patch.ResourceVersion = object.ResourceVersion
	written, err := client.Patch(ctx, object.at.Name, types.MergePatchType, patch.JSON(), metav1.PatchOptions{})
	if err == nil {
		object.ResourceVersion, object.OwnerReferences = written.ResourceVersion, written.OwnerReferences
	}
	return p.checkGone(object, err)
}

func (p *pass) delete(ctx context.Context, object *node, policy metav1.DeletionPropagation) error {
	client, err := p.clientFor(object)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return p.checkGone(object, client.Delete(ctx, object.at.Name, metav1.DeleteOptions{
		Preconditions:     &metav1.Preconditions{UID: &object.UID, ResourceVersion: &object.ResourceVersion},
		PropagationPolicy: &policy,
	}))
}

// checkGone lets a 404 through only if it is about the object. A kind or a project that is not served yet gives one too.
func (p *pass) checkGone(object *node, err error) error {
	if apierrors.IsNotFound(err) && (p.Source.Mirror.Get(object.key) != nil || isInBackend(object.key) && !isAbout(err, object.Name)) {
		return fmt.Errorf("%w: %s", errLookAgain, err.Error())
	}
	return err
}

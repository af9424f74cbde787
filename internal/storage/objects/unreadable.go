package objects

import (
	"bytes"
	"context"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

// Treatment is what a request gets in place of an object that cannot be decrypted, decoded or converted.
type Treatment int

const (
	// Fail fails the request, and names the object.
	Fail Treatment = iota
	// Skip leaves the object out, and names it in a list's warning.
	Skip
	// Withdraw is Skip, but a watch is told that the object has gone.
	Withdraw
	// Conceal leaves the object out and does not name it, as it may be another tenant's.
	Conceal
	// StandIn gives what is known of the object's metadata, so that it can be deleted.
	StandIn
	// BareStandIn is StandIn without the finalizers, which nobody could remove.
	BareStandIn
)

func (t Treatment) standsIn() bool { return t == StandIn || t == BareStandIn }

// maxWarnings bounds the headers of a list, and the log, when a whole kind cannot be read.
const maxWarnings = 10

func warnOfSkipped(ctx context.Context, problem error) {
	warning.AddWarning(ctx, "", "left out: "+strings.Join(strings.Fields(problem.Error()), " "))
	klog.FromContext(ctx).Info("An object was left out of a list", "reason", problem)
}

func needsKeyService(record *mirror.Record) bool {
	stored := record.Value()
	return bytes.HasPrefix(stored, []byte("k8s:enc:kms:"))
}

// standIn returns an object with only metadata, or the problem if the treatment allows none.
func (s *Store) standIn(ctx context.Context, record *mirror.Record, treatment Treatment, problem error) (runtime.Object, error) {
	if !treatment.standsIn() {
		return nil, storage.NewInternalError(problem)
	}
	object, hasMetadata := s.outline(ctx, record)
	switch {
	case treatment == BareStandIn:
		object.(metav1.Object).SetFinalizers(nil)
		object.(metav1.Object).SetDeletionTimestamp(nil)
	case !hasMetadata && needsKeyService(record):
		// The service may only be away, and a deletion would skip finalizers that cannot be seen.
		return nil, storage.NewInternalError(problem)
	}
	return object, nil
}

// outline returns an object with the name from a record's key and, if it can be read, the rest of its metadata.
func (s *Store) outline(ctx context.Context, record *mirror.Record) (outline runtime.Object, hasMetadata bool) {
	outline = s.newObject()
	object, at := outline.(metav1.Object), s.locate(record)
	known, err := metadataOf(ctx, s.transformer, record)
	if err == nil {
		object.SetUID(known.UID)
		object.SetLabels(known.Labels)
		object.SetFinalizers(known.Finalizers)
		object.SetDeletionTimestamp(known.DeletionTimestamp)
	}
	object.SetNamespace(at.Namespace)
	object.SetName(at.Name)
	setRevision(object, record.Revision)
	s.finish(object, at)
	return outline, err == nil
}

// overwrite makes out a shallow copy of object.
func overwrite(out, object runtime.Object) {
	reflect.ValueOf(out).Elem().Set(reflect.ValueOf(object).Elem())
}

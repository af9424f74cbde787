package directory

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
)

// shareFor outlasts the reading of every tenant, which is when sharing saves most.
const shareFor = 5 * time.Minute

// Trimmer makes tenants small, for an informer that holds all of them. Its results share memory, and must not be changed.
type Trimmer struct {
	stringMaps recent[map[string]string]
	finalizers recent[[]string]
	owners     recent[[]metav1.OwnerReference]
}

// Trim drops what the server never reads of a tenant, and keeps of its owners only the organization's UID.
// So a controller must patch a tenant's metadata, and not update it.
func (t *Trimmer) Trim(tenant *metav1.ObjectMeta) {
	tenant.GenerateName = ""
	var organization []metav1.OwnerReference
	if at := slices.IndexFunc(tenant.OwnerReferences, tenants.IsOrganizationReference); at >= 0 {
		uid := tenant.OwnerReferences[at].UID
		organization = t.owners.share(string(uid), []metav1.OwnerReference{{UID: uid}})
	}
	tenant.OwnerReferences = organization
	tenant.Labels, tenant.Annotations = t.shareMap(tenant.Labels), t.shareMap(reservedAnnotations(tenant))
	tenant.Finalizers = t.finalizers.share(fmt.Sprintf("%q", tenant.Finalizers), slices.Clip(tenant.Finalizers))
}

func reservedAnnotations(tenant *metav1.ObjectMeta) map[string]string {
	kept := map[string]string{} // The old map would keep its size.
	for key, value := range tenant.Annotations {
		if strings.HasPrefix(key, tenants.ReservedPrefix) && key != tenants.InitializedAnnotation {
			intern(&key)
			kept[key] = value
		}
	}
	if tenants.IsRecorded(tenant) {
		kept[tenants.InitializedMark] = ""
	}
	return kept
}

func (t *Trimmer) shareMap(own map[string]string) map[string]string {
	if len(own) == 0 {
		return nil
	}
	// A value with a comma can make two maps read alike.
	if shared := t.stringMaps.share(labels.Set(own).String(), own); maps.Equal(shared, own) {
		return shared
	}
	return own
}

// TrimProject also shares the words that nearly every project has.
func (t *Trimmer) TrimProject(project *resourcemanager.Project) {
	t.Trim(&project.ObjectMeta)
	intern(&project.APIVersion, &project.Kind, &project.Spec.OwnerRef.Kind, &project.Spec.OwnerRef.Name, &project.Status.State)
	for i := range project.Status.Conditions {
		condition := &project.Status.Conditions[i]
		intern(&condition.Type, &condition.Reason, &condition.Message)
		intern(&condition.Status)
	}
}

func intern[Text ~string](texts ...*Text) {
	for _, text := range texts {
		*text = unique.Make(*text).Value()
	}
}

// recent finds what an earlier tenant has, as the projects of one organization often do.
type recent[T any] struct {
	mu     sync.Mutex
	byText map[string]T
}

// share returns the first value that was given with this text.
func (r *recent[T]) share(text string, own T) T {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byText == nil {
		r.byText = map[string]T{}
		time.AfterFunc(shareFor, r.forget)
	}
	if shared, found := r.byText[text]; found {
		return shared
	}
	r.byText[text] = own
	return own
}

func (r *recent[T]) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.byText = nil
}

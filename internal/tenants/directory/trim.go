package directory

import (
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
	mu sync.Mutex
	// recent finds a map by its text.
	recent map[string]map[string]string
}

// Trim drops what the server never reads of a tenant, and keeps of its owners only the organization's UID.
// So a controller must patch a tenant's metadata, and not update it.
func (t *Trimmer) Trim(tenant *metav1.ObjectMeta) {
	tenant.GenerateName = ""
	var organization []metav1.OwnerReference
	if at := slices.IndexFunc(tenant.OwnerReferences, tenants.IsOrganizationReference); at >= 0 {
		organization = []metav1.OwnerReference{{UID: tenant.OwnerReferences[at].UID}}
		intern(&organization[0].UID)
	}
	tenant.OwnerReferences = organization
	maps.DeleteFunc(tenant.Annotations, func(key, _ string) bool { return !strings.HasPrefix(key, tenants.ReservedPrefix) })
	kept := make(map[string]string, len(tenant.Annotations)) // A map keeps its size when keys are deleted.
	for key, value := range tenant.Annotations {
		intern(&key)
		if value == string(tenant.UID) {
			value = string(tenant.UID) // The same text, without a second copy.
		}
		kept[key] = value
	}
	tenant.Labels, tenant.Annotations = t.share(tenant.Labels), kept
	for i := range tenant.Finalizers {
		intern(&tenant.Finalizers[i])
	}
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

// share returns equal labels that another tenant has, as the projects of one organization often do.
func (t *Trimmer) share(own map[string]string) map[string]string {
	if len(own) == 0 {
		return nil
	}
	text := labels.Set(own).String()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.recent == nil {
		t.recent = map[string]map[string]string{}
		time.AfterFunc(shareFor, t.forget)
	}
	if !maps.Equal(t.recent[text], own) {
		t.recent[text] = own
	}
	return t.recent[text]
}

func (t *Trimmer) forget() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.recent = nil
}

package lanes

import (
	"slices"
	"sync"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/initializer"
	kubeadmission "k8s.io/kubernetes/pkg/kubeapiserver/admission"
)

// manifests follows the webhooks and policies that lanes read from a staticManifestsDir. Each lane reads the files for itself.
type manifests struct {
	mu sync.Mutex
	// needs only grows, since lanes reload at different moments.
	needs needs
	// edit, if set, changes each object as it is loaded.
	edit func(configuration any)

	mutatingWebhooks   lastGood[registrationv1.MutatingWebhookConfiguration, struct{}]
	validatingWebhooks lastGood[registrationv1.ValidatingWebhookConfiguration, struct{}]
	mutatingPolicies   lastGood[registrationv1.MutatingAdmissionPolicy, registrationv1.MutatingAdmissionPolicyBinding]
	validatingPolicies lastGood[registrationv1.ValidatingAdmissionPolicy, registrationv1.ValidatingAdmissionPolicyBinding]
}

// lastGood is what one directory last held when it could be read.
type lastGood[T, B any] struct {
	objects  []*T
	bindings []*B
	hash     string
	isSet    bool
}

func (m *manifests) addTo(n *needs) {
	m.mu.Lock()
	defer m.mu.Unlock()
	n.labels = append(n.labels, m.needs.labels...)
	n.serviceAccounts = n.serviceAccounts || m.needs.serviceAccounts
}

// noting wraps one lane's loader. A lane that is added while the files are broken starts from what the others still use.
func noting[T, B any](m *manifests, last *lastGood[T, B], load func(dir string) ([]*T, []*B, string, error)) func(string) ([]*T, []*B, string, error) {
	hasLoaded := false
	return func(dir string) ([]*T, []*B, string, error) {
		objects, bindings, hash, err := load(dir)
		m.mu.Lock()
		defer m.mu.Unlock()
		if err == nil {
			editAll(m.edit, objects)
			editAll(m.edit, bindings)
			*last = lastGood[T, B]{objects: objects, bindings: bindings, hash: hash, isSet: true}
		} else if hasLoaded || !last.isSet {
			return nil, nil, "", err
		}
		hasLoaded = true
		for _, object := range last.objects {
			m.needs.add(object)
		}
		for _, binding := range last.bindings {
			m.needs.add(binding)
		}
		m.needs.labels = slices.Compact(slices.Sorted(slices.Values(m.needs.labels)))
		return last.objects, last.bindings, last.hash, nil
	}
}

func editAll[T any](edit func(configuration any), objects []*T) {
	for _, object := range objects {
		if edit != nil {
			edit(object)
		}
	}
}

func notingWebhooks[T any](m *manifests, last *lastGood[T, struct{}], load func(dir string) ([]*T, string, error)) func(string) ([]*T, string, error) {
	noted := noting(m, last, func(dir string) ([]*T, []*struct{}, string, error) {
		configurations, hash, err := load(dir)
		return configurations, nil, hash, err
	})
	return func(dir string) ([]*T, string, error) {
		configurations, _, hash, err := noted(dir)
		return configurations, hash, err
	}
}

// loadersForALane wraps the loaders that kube-apiserver uses.
func (m *manifests) loadersForALane() *initializer.ManifestLoaders {
	var stock stockLoaders
	kubeadmission.NewPluginInitializer().Initialize(&stock)
	if stock.LoadValidatingPolicyManifests == nil {
		return stock.ManifestLoaders // Their feature gate is off.
	}
	return &initializer.ManifestLoaders{
		LoadMutatingWebhookManifests:   notingWebhooks(m, &m.mutatingWebhooks, stock.LoadMutatingWebhookManifests),
		LoadValidatingWebhookManifests: notingWebhooks(m, &m.validatingWebhooks, stock.LoadValidatingWebhookManifests),
		LoadMutatingPolicyManifests:    noting(m, &m.mutatingPolicies, stock.LoadMutatingPolicyManifests),
		LoadValidatingPolicyManifests:  noting(m, &m.validatingPolicies, stock.LoadValidatingPolicyManifests),
	}
}

// stockLoaders poses as a plugin, to which alone upstream hands its loaders.
type stockLoaders struct {
	admission.Interface
	*initializer.ManifestLoaders
}

func (s *stockLoaders) SetManifestLoaders(loaders *initializer.ManifestLoaders) {
	s.ManifestLoaders = loaders
}

func (*stockLoaders) ValidateInitialization() error { return nil }

// Package featuregates declares tenantplane's feature gates. They are set with
// --feature-gates, beside upstream's.
package featuregates

import (
	"k8s.io/component-base/featuregate"
)

const (
	// DiscoveryContextFilter filters discovery and OpenAPI in tenant contexts by policy.
	DiscoveryContextFilter featuregate.Feature = "DiscoveryContextFilter"

	// DiscoveryContextEnforcement answers 404 for the resources that policy hides.
	// It needs DiscoveryContextFilter.
	DiscoveryContextEnforcement featuregate.Feature = "DiscoveryContextEnforcement"

	// BackendReadCache answers get and list from memory for APIServices that opt in.
	BackendReadCache featuregate.Feature = "BackendReadCache"

	// ProjectAPIs lets a project with the label tenantplane.io/own-apis=true define CRDs and admission policies of its own.
	ProjectAPIs featuregate.Feature = "ProjectAPIs"
)

// AddTo declares the gates in gate. All of them are off by default.
func AddTo(gate featuregate.MutableFeatureGate) error {
	off := featuregate.FeatureSpec{Default: false, PreRelease: featuregate.Alpha}
	return gate.Add(map[featuregate.Feature]featuregate.FeatureSpec{
		DiscoveryContextFilter:      off,
		DiscoveryContextEnforcement: off,
		BackendReadCache:            off,
		ProjectAPIs:                 off,
	})
}

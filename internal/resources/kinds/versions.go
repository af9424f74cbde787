package kinds

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

// ServedStorageVersion returns the version of a CRD that needs no conversion, or nothing if that is not served.
func ServedStorageVersion(crd *apiextensionsv1.CustomResourceDefinition) string {
	for _, version := range crd.Spec.Versions {
		if version.Storage && version.Served {
			return version.Name
		}
	}
	return ""
}

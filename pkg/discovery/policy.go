// Package discovery decides which APIs each tenant is shown, and filters discovery
// and OpenAPI documents to match.
//
// Policies and annotations make a Resolver. A Resolver gives each tenant a View, and
// a View filters documents.
package discovery

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/tenantplane/tenantplane/config"
	"github.com/tenantplane/tenantplane/internal/discoverypolicy/policyfile"
	"github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
)

// Policy is one of the operator's policies, and where it came from.
type Policy struct {
	*v1alpha1.DiscoveryContextPolicy `json:"policy"`
	// File is the file that holds the policy, or empty for an API object.
	File string `json:"file,omitempty"`
}

// Load reads and validates the policies in files and directories. Its error has a
// line for each mistake, naming the file, the place and the value.
func Load(paths ...string) ([]Policy, error) {
	files, err := policyfile.Read(paths)
	if err != nil {
		return nil, err
	}
	return parse(files)
}

func parse(files []policyfile.File) ([]Policy, error) {
	var policies []Policy
	var errs []error
	fileOf := map[string]string{}
	for _, file := range files {
		parsed, err := policyfile.Parse(file)
		errs = append(errs, err)
		for _, policy := range parsed {
			if first, taken := fileOf[policy.Name]; taken {
				errs = append(errs, fmt.Errorf("%s: a policy named %q is already in %s", file.Path, policy.Name, first))
			}
			fileOf[policy.Name] = file.Path
			policies = append(policies, Policy{DiscoveryContextPolicy: policy, File: file.Path})
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return policies, nil
}

// shippedPolicies panics on an error, which only a broken build can cause.
var shippedPolicies = sync.OnceValue(func() []Policy {
	paths, globErr := fs.Glob(config.Files(), "discovery/*.yaml")
	var files []policyfile.File
	for _, path := range paths {
		content, err := fs.ReadFile(config.Files(), path)
		globErr = errors.Join(globErr, err)
		files = append(files, policyfile.File{Path: "config/" + path, Content: content})
	}
	policies, err := parse(files)
	if err := cmp.Or(globErr, err); err != nil {
		panic(err)
	}
	return policies
})

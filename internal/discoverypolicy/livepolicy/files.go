package livepolicy

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/discoverypolicy/policyfile"
	"github.com/tenantplane/tenantplane/internal/discoverypolicy/policyset"
	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/pkg/discovery"
)

// filePoll is how often the files are read. Polling sees through any way of replacing
// them, a ConfigMap's symlink swap included, where inotify needs a case for each.
const filePoll = 250 * time.Millisecond

// Files holds the last good policies from --discovery-policy.
type Files struct {
	paths    []string
	policies []discovery.Policy
	// seen is the digest of the last poll, and judged that of the last content that was tried.
	seen, judged [sha256.Size]byte
}

// LoadFiles reads the files for the first time.
func LoadFiles(paths []string) (*Files, error) {
	f := &Files{paths: paths}
	f.judged = f.digest()
	var err error
	f.policies, err = discovery.Load(paths...)
	if err != nil {
		return nil, fmt.Errorf("invalid --discovery-policy:\n%w", err)
	}
	metrics.PolicyFilesValid.Set(1)
	return f, policyset.Set{Policies: f.policies}.CheckLimits(func() []labels.Set { return nil })
}

func (f *Files) digest() [sha256.Size]byte {
	files, err := policyfile.Read(f.paths)
	hash := sha256.New()
	_, _ = fmt.Fprint(hash, err, policyfile.PassedOver(f.paths)) // A hash takes every write.
	for _, file := range files {
		_, _ = fmt.Fprintf(hash, "%q %d %s", file.Path, len(file.Content), file.Content)
	}
	return [sha256.Size]byte(hash.Sum(nil))
}

// reload acts once content has held still for two polls, so that a file which is being
// written is not taken for a shorter policy.
func (f *Files) reload(p *Policy) (changed bool) {
	digest, previous := f.digest(), f.seen
	f.seen = digest
	if digest != previous || digest == f.judged {
		return false
	}
	policies, err := discovery.Load(f.paths...)
	if f.digest() != digest {
		return false
	}
	f.judged = digest
	set := p.Set()
	set.Policies = slices.Concat(policies, p.objects())
	if err == nil {
		err = set.CheckLimits(p.ProjectLabels)
	}
	if err != nil {
		// Quoted, so that several mistakes still make one line.
		klog.ErrorS(nil, "Keeping the last good discovery policy", "problems", fmt.Sprintf("%q", err))
		metrics.ReloadFailures.Inc()
		metrics.PolicyFilesValid.Set(0)
		return false
	}
	f.policies = policies
	metrics.PolicyFilesValid.Set(1)
	klog.InfoS("Reloaded the discovery policy files", "policies", len(policies))
	f.logFindings(set, p.catalog.Current())
	return true
}

// LogFindings logs what `policy check` would say about the files in force.
func (p *Policy) LogFindings() { p.files.logFindings(p.Set(), p.catalog.Current()) }

func (f *Files) logFindings(set policyset.Set, served *catalog.Snapshot) {
	for _, reason := range policyfile.PassedOver(f.paths) {
		klog.Warningf("Among the discovery policies, %s", reason)
	}
	for _, policy := range set.Policies {
		if policy.File == "" {
			continue
		}
		for _, finding := range set.Check(policy, served.Resources) {
			klog.Warningf("Discovery policy %q in %q: %s", policy.Name, policy.File, finding)
		}
	}
}

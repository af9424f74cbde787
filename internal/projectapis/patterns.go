package projectapis

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Upstream never frees a pattern that it has matched, and has no way to. These bound, in rules, the new ones that a process accepts.
const (
	// sharedPatterns are for all. An organization gets a tenth of what is left of them, up to maxNewPatterns.
	sharedPatterns, maxNewPatterns = 100_000, 5_000
	// assuredPatterns are every organization's, whatever the others have done. They take about 2 MiB.
	assuredPatterns = 500
)

// Patterns maps each of a CRD's patterns to how many rules it counts as.
type Patterns map[string]int64

// MatchedAtWrite returns those that upstream matches as it checks the CRD itself, which are the ones under a default.
// They are all that a dry run leaves behind.
func (p Patterns) MatchedAtWrite(crd *apiextensionsv1.CustomResourceDefinition) Patterns {
	matched := Patterns{}
	var visit func(s *apiextensionsv1.JSONSchemaProps, hasDefault bool)
	visit = func(s *apiextensionsv1.JSONSchemaProps, hasDefault bool) {
		hasDefault = hasDefault || s.Default != nil
		if hasDefault && s.Pattern != "" {
			matched[s.Pattern] = p[s.Pattern]
		}
		for _, below := range slices.AppendSeq(alternativesOf(s), maps.Values(s.Properties)) {
			visit(&below, hasDefault)
		}
		for _, item := range ItemsOf(s) {
			visit(item, hasDefault)
		}
	}
	for _, version := range crd.Spec.Versions {
		if version.Schema != nil && version.Schema.OpenAPIV3Schema != nil {
			visit(version.Schema.OpenAPIV3Schema, false)
		}
	}
	return matched
}

// PatternLedger counts the patterns that tenants have given this process. Its zero value is ready.
type PatternLedger struct {
	mu    sync.Mutex
	known sets.Set[Hash]
	total int64
	// byOrganization is charged for a pattern only if no CRD has had it before. A later organization of the same name starts afresh.
	byOrganization map[types.UID]int64
}

// Admit takes all of the wanted patterns, or none. It then counts those that are kept, which may be fewer.
// It must see a CRD that is then refused too.
func (l *PatternLedger) Admit(organization types.UID, wanted, kept Patterns) error {
	wantedHashes, keptHashes := wanted.hashed(), kept.hashed()
	l.mu.Lock()
	defer l.mu.Unlock()
	used := l.byOrganization[organization]
	limit := min(max((sharedPatterns-l.total+used)/10, assuredPatterns), maxNewPatterns)
	if added := l.newIn(wantedHashes); added > 0 && used+added > limit {
		return fmt.Errorf("the organization has reached its limit of %d rules in new patterns since the server started: use a CEL rule with matches() instead", limit)
	}
	if l.known == nil {
		l.known, l.byOrganization = sets.New[Hash](), map[types.UID]int64{}
	}
	if added := l.newIn(keptHashes); added > 0 {
		l.known.Insert(slices.Collect(maps.Keys(keptHashes))...)
		l.total, l.byOrganization[organization] = l.total+added, used+added
	}
	return nil
}

func (p Patterns) hashed() map[Hash]int64 {
	hashed := make(map[Hash]int64, len(p))
	for pattern, rules := range p {
		hashed[sha256.Sum256([]byte(pattern))] = rules
	}
	return hashed
}

func (l *PatternLedger) newIn(patterns map[Hash]int64) (rules int64) {
	for hash, cost := range patterns {
		if !l.known.Has(hash) {
			rules += cost
		}
	}
	return rules
}

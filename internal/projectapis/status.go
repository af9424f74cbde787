package projectapis

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsfeatures "k8s.io/apiextensions-apiserver/pkg/features"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
)

// GroupShared is the condition of a project's CRD whose group the platform has since begun to serve.
const GroupShared = "GroupShared"

type (
	names     = apiextensionsv1.CustomResourceDefinitionNames
	condition = apiextensionsv1.CustomResourceDefinitionCondition
)

// serversConditions are those that the server sets, and puts back if a client changes them.
var serversConditions = []apiextensionsv1.CustomResourceDefinitionConditionType{
	apiextensionsv1.NamesAccepted, apiextensionsv1.Established, apiextensionsv1.Terminating, GroupShared,
}

// Status is the server's part of a CRD's status.
type Status struct {
	accepted   names
	conditions []condition
}

// Facts are what a CRD's status depends on, beside the project's other CRDs.
type Facts struct {
	PlatformHasGroup bool
	// WaitsFor names the objects that hold its deletion.
	WaitsFor string
}

// StatusFor decides a kind's names and conditions. As in Kubernetes, one that is established stays so under
// its old names if its new ones are taken.
func (a *APIs) StatusFor(kind *Kind, facts Facts) Status {
	status := Status{accepted: kind.Accepted}
	set := func(of apiextensionsv1.CustomResourceDefinitionConditionType, holds bool, reason, message string) {
		added := condition{Type: of, Status: apiextensionsv1.ConditionFalse, Reason: reason, Message: message}
		if holds {
			added.Status = apiextensionsv1.ConditionTrue
		}
		if utilfeature.DefaultFeatureGate.Enabled(apiextensionsfeatures.CRDObservedGenerationTracking) {
			added.ObservedGeneration = kind.Generation
		}
		status.conditions = append(status.conditions, added)
	}
	group := kind.Resource.Group
	switch reason, taken := a.conflictOf(kind); {
	case facts.PlatformHasGroup && !a.Owns(group):
		set(apiextensionsv1.NamesAccepted, false, "GroupConflict", fmt.Sprintf("the platform serves the group %s", group))
	case reason != "":
		set(apiextensionsv1.NamesAccepted, false, reason, fmt.Sprintf("%q is already in use", taken))
	default:
		status.accepted = kind.Requested
		set(apiextensionsv1.NamesAccepted, true, "NoConflicts", "no conflicts found")
	}
	if status.accepted.Plural == "" {
		set(apiextensionsv1.Established, false, "NotAccepted", "not all names are accepted")
	} else {
		set(apiextensionsv1.Established, true, "InitialNamesAccepted", "the initial names have been accepted")
	}
	if kind.IsDeleting {
		set(apiextensionsv1.Terminating, true, "InstanceDeletionInProgress", cmp.Or(facts.WaitsFor, "its objects are deleted first"))
	}
	if facts.PlatformHasGroup && a.Owns(group) {
		set(GroupShared, true, "PlatformServesGroup", fmt.Sprintf("the platform now serves the group %s too. "+
			"This project keeps its own kinds and objects there, and is not served the platform's until it has deleted its last CRD in the group", group))
	}
	return status
}

// conflictOf returns upstream's reason, and the name, if another kind of the group has one that this kind asks for.
func (a *APIs) conflictOf(kind *Kind) (reason, taken string) {
	resources, kindNames := sets.New[string](), sets.New[string]()
	for _, other := range a.Kinds {
		if other != kind && other.Resource.Group == kind.Resource.Group && other.IsEstablished() {
			resources.Insert(other.Accepted.Plural, other.Accepted.Singular).Insert(other.Accepted.ShortNames...)
			kindNames.Insert(other.Accepted.Kind, other.Accepted.ListKind)
		}
	}
	wanted := kind.Requested
	switch shortName := slices.IndexFunc(wanted.ShortNames, resources.Has); {
	case resources.Has(wanted.Plural):
		return "PluralConflict", wanted.Plural
	case resources.Has(wanted.Singular):
		return "SingularConflict", wanted.Singular
	case shortName >= 0:
		return "ShortNamesConflict", wanted.ShortNames[shortName]
	case kindNames.Has(wanted.Kind):
		return "KindConflict", wanted.Kind
	case kindNames.Has(wanted.ListKind):
		return "ListKindConflict", wanted.ListKind
	default:
		return "", ""
	}
}

// IsShownBy reports whether a kind's CRD already has the status.
func (s Status) IsShownBy(kind *Kind) bool {
	return kind.hasNames(s.accepted) && digestOf(s.conditions) == kind.conditions
}

func (k *Kind) hasNames(wanted names) bool { return equality.Semantic.DeepEqual(wanted, k.Accepted) }

// ApplyTo leaves a client's own conditions alone.
func (s Status) ApplyTo(crd *apiextensionsv1.CustomResourceDefinition) {
	crd.Status.AcceptedNames, crd.Status.ObservedGeneration = s.accepted, s.conditions[0].ObservedGeneration
	before := crd.Status.Conditions
	crd.Status.Conditions = nil
	for _, wanted := range s.conditions {
		wanted.LastTransitionTime = metav1.Now()
		if at := slices.IndexFunc(before, func(c condition) bool { return c.Type == wanted.Type && c.Status == wanted.Status }); at >= 0 {
			wanted.LastTransitionTime = before[at].LastTransitionTime
		}
		crd.Status.Conditions = append(crd.Status.Conditions, wanted)
	}
	crd.Status.Conditions = append(crd.Status.Conditions, slices.DeleteFunc(before, isServers)...)
}

func isServers(c condition) bool { return slices.Contains(serversConditions, c.Type) }

func digestOf(conditions []condition) Hash {
	hash := sha256.New()
	for _, c := range conditions {
		if isServers(c) {
			_, _ = fmt.Fprintf(hash, "%q %q %q %q %d", c.Type, c.Status, c.Reason, c.Message, c.ObservedGeneration) // A hash takes every write.
		}
	}
	return Hash(hash.Sum(nil))
}

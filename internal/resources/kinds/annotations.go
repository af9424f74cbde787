package kinds

import (
	"regexp"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// The annotations with which a CRD says who may do what with its objects.
const (
	// StatusWritersAnnotation, with the value StatusWritersProject, lets tenants write their status. An APIService may have it too.
	StatusWritersAnnotation = "tenantplane.io/status-writers"
	StatusWritersPlatform   = "platform"
	StatusWritersProject    = "project"
	// UserFieldAnnotation is the path of the field that says which user each belongs to.
	UserFieldAnnotation = "tenantplane.io/user-field"
	// DeleteObjectsAnnotation, with the value "true", lets the CRD be deleted while projects hold its objects.
	DeleteObjectsAnnotation = "tenantplane.io/delete-projects-objects"
)

// StatusIsThePlatforms is what a tenant is told who writes a guarded status.
const StatusIsThePlatforms = "only the platform may write this status, unless the kind's definition says " + StatusWritersAnnotation + ": " + StatusWritersProject

// GuardsStatus reports whether only the platform may write the status of what a CRD or an APIService defines.
func GuardsStatus(definition metav1.Object) bool {
	return definition.GetAnnotations()[StatusWritersAnnotation] != StatusWritersProject
}

var fieldPath = regexp.MustCompile(`^(\.[\w-]+)+$`)

// IsFieldPath reports whether text is a path such as .spec.user.
func IsFieldPath(text string) bool { return fieldPath.MatchString(text) }

// UserField says whose an object is.
type UserField struct {
	// Name is the path of the user's name. If Kind is a path too, the object is a user's only where that field is "User".
	Name, Kind string
	// Visibility, in place of those, is the path of a field whose value "public" makes an object everybody's.
	Visibility string
}

// milosUserFields are by plural, in any of Milo's groups.
var milosUserFields = map[string]UserField{
	"organizationmemberships":        {Name: ".spec.userRef.name"},
	"userinvitations":                {Name: ".status.inviteeUser.name"},
	"contacts":                       {Name: ".spec.subject.name", Kind: ".spec.subject.kind"},
	"contactgroups":                  {Visibility: ".spec.visibility"},
	"contactgroupmemberships":        {Name: ".status.username"},
	"contactgroupmembershipremovals": {Name: ".status.username"},
}

// UserFieldOf reports false for a kind that the User context does not narrow.
func UserFieldOf(crd *apiextensionsv1.CustomResourceDefinition) (UserField, bool) {
	if path, isSet := crd.Annotations[UserFieldAnnotation]; isSet {
		return UserField{Name: path}, true
	}
	field, isKnown := milosUserFields[crd.Spec.Names.Plural]
	return field, isKnown && strings.HasSuffix(crd.Spec.Group, ".miloapis.com")
}

// Judge says whether an object is a user's own, or else whether it names nobody yet. With a bad path it is neither.
func (f UserField) Judge(object map[string]any, user string) (isOwn, isUnclaimed bool) {
	read := func(path string) (string, error) {
		text, _, err := unstructured.NestedString(object, strings.Split(path, ".")[1:]...)
		return text, err
	}
	if f.Visibility != "" {
		visibility, _ := read(f.Visibility)
		return visibility == "public", false
	}
	if !IsFieldPath(f.Name) {
		return false, false
	}
	name, err := read(f.Name)
	if f.Kind != "" && name != "" {
		if kind, _ := read(f.Kind); kind != "User" {
			return false, false
		}
	}
	return name != "" && name == user, name == "" && err == nil
}

// ObjectsRemaining is the condition in which a CRD that is being deleted names the objects that it waits for.
const ObjectsRemaining = "ObjectsRemaining"

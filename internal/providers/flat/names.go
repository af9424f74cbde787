package flat

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base32"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/tenantplane/tenantplane/internal/providers"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// A flat name is a stem, two hyphens and a suffix, such as web-default--qx3kd7mzv2b5n6wa4rtyhc7e3p. The suffix has three parts:
//
//   - The tag is a hash of the project's name. It only says where to look.
//   - The proof is a keyed hash of the project's UID and the namespace.
//   - The seal is a keyed hash of those two. It tells a flat name from other text, with no lookup.
//
// Operators store these names, here and elsewhere. So how they are made is a stored format, and must never change.
const (
	separator = "--"

	tagLength, proofLength, sealLength = 8, 12, 6

	suffixLength = tagLength + proofLength + sealLength
	maxStem      = content.DNS1123LabelMaxLength - len(separator) - suffixLength
)

var lettersAndDigits = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567")

// naming makes and knows one provider's flat names.
type naming struct{ key []byte }

func namingOf(p *tenantplane.Provider) naming { return naming{key: []byte(p.Status.NamingKey)} }

func (n naming) hash(text string, length int) string {
	mac := hmac.New(sha256.New, n.key)
	mac.Write([]byte(text))
	return lettersAndDigits.EncodeToString(mac.Sum(nil))[:length]
}

func tagOf(project string) string {
	sum := sha256.Sum256([]byte(project))
	return lettersAndDigits.EncodeToString(sum[:])[:tagLength]
}

// flat takes any text for the namespace, since a field may hold any. The result is always a valid name.
func (n naming) flat(in providers.Project, namespace string) string {
	sealed := tagOf(in.Name) + n.hash(string(in.UID)+"/"+namespace, proofLength)
	return stemOf(in.Name, namespace) + separator + sealed + n.hash(sealed, sealLength)
}

// stemOf shortens the project's name first, so that most namespaces can be read back from their flat names.
func stemOf(project, namespace string) string {
	switch room := maxStem - len(namespace) - 1; {
	case len(content.IsDNS1123Label(namespace)) > 0:
		return "invalid"
	case room <= 0:
		return namespace[:min(len(namespace), maxStem)]
	default:
		return project[:min(len(project), room)] + "-" + namespace
	}
}

// isSealed takes a suffix.
func (n naming) isSealed(suffix string) bool {
	sealed, seal := suffix[:tagLength+proofLength], suffix[tagLength+proofLength:]
	return hmac.Equal([]byte(seal), []byte(n.hash(sealed, sealLength)))
}

// flatName is one that the provider's key has made.
type flatName struct{ whole, stem, tag string }

func (n naming) parse(text string) (_ flatName, isFlat bool) {
	at := len(text) - suffixLength
	if at <= len(separator) || !strings.HasSuffix(text[:at], separator) || !n.isSealed(text[at:]) {
		return flatName{}, false
	}
	return flatName{whole: text, stem: text[:at-len(separator)], tag: text[at : at+tagLength]}, true
}

// inStem returns what the namespace may be called, if the stem has all of it.
func (f flatName) inStem(project string) (namespaces []string) {
	for at := range len(f.stem) {
		if f.stem[at] == '-' && strings.HasPrefix(project, f.stem[:at]) {
			namespaces = append(namespaces, f.stem[at+1:])
		}
	}
	return append(namespaces, f.stem)
}

// oneOf returns the candidate that a flat name stands for in a project.
func (n naming) oneOf(candidates []string, in providers.Project, name flatName) (namespace string, found bool) {
	for _, candidate := range candidates {
		if stemOf(in.Name, candidate) == name.stem && n.flat(in, candidate) == name.whole {
			return candidate, true
		}
	}
	return "", false
}

package flat

import (
	"crypto/hmac"
	"crypto/sha256"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/tenantplane/tenantplane/internal/providers"
	"github.com/tenantplane/tenantplane/internal/providers/flatname"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// Package flatname describes the parts of a name. None of this may ever change.

const (
	maxStem = content.DNS1123LabelMaxLength - len(flatname.Separator) - flatname.SuffixLength
	// sealedLength is that of the tag and the proof.
	sealedLength = flatname.TagLength + flatname.ProofLength
)

// naming makes and knows one provider's flat names.
type naming struct{ key []byte }

func namingOf(p *tenantplane.Provider) naming { return naming{key: []byte(p.Status.NamingKey)} }

func (n naming) hash(text string, length int) string {
	mac := hmac.New(sha256.New, n.key)
	mac.Write([]byte(text))
	return flatname.Spell(mac.Sum(nil), length)
}

// flat takes any text for the namespace, since a field may hold any. The result is always a valid name.
func (n naming) flat(in providers.Project, namespace string) string {
	proof := n.hash(string(in.UID)+"/"+namespace, flatname.ProofLength)
	return stemOf(in.Name, namespace) + flatname.Separator + n.suffix(flatname.TagOf(in.Name)+proof)
}

func (n naming) suffix(sealed string) string {
	return flatname.WithChecksum(sealed + n.hash(sealed, flatname.SealLength))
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
	return hmac.Equal([]byte(suffix), []byte(n.suffix(suffix[:sealedLength])))
}

// flatName is one that the provider's key has made.
type flatName struct{ whole, stem, tag string }

func (n naming) parse(text string) (_ flatName, isFlat bool) {
	at := len(text) - flatname.SuffixLength
	if at <= len(flatname.Separator) || !strings.HasSuffix(text[:at], flatname.Separator) || !n.isSealed(text[at:]) {
		return flatName{}, false
	}
	return flatName{whole: text, stem: text[:at-len(flatname.Separator)], tag: text[at : at+flatname.TagLength]}, true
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

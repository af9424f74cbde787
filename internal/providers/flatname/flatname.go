// Package flatname knows the form of a flat cluster's names for namespaces. Only package flat can make one, or say what it stands for.
//
// A flat name is a stem, two hyphens and a suffix, such as web-default--qx3kd7mzv2b5n6wa4rtyhc7e3p. The suffix has four parts:
//
//   - The tag is a hash of the project's name. It only says where to look.
//   - The proof is a keyed hash of the project's UID and the namespace.
//   - The seal is a keyed hash of those two. It tells one provider's names from another's, with no lookup.
//   - The checksum tells a flat name from other text, with no key.
//
// Operators store these names, here and elsewhere. So how they are made is a stored format, and must never change.
package flatname

import (
	"crypto/sha256"
	"encoding/base32"
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"
)

// Separator comes between the stem and the suffix.
const Separator = "--"

// The lengths of a suffix and of its parts.
const (
	TagLength, ProofLength, SealLength, checksumLength = 8, 10, 4, 4

	SuffixLength = TagLength + ProofLength + SealLength + checksumLength
)

var (
	lettersAndDigits = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567")
	candidates       = regexp.MustCompile(fmt.Sprintf("%s[a-zA-Z2-7]{%d}", Separator, SuffixLength))
)

// Spell returns the start of a hash, in characters that a name may have.
func Spell(hash []byte, length int) string { return lettersAndDigits.EncodeToString(hash)[:length] }

func hash(text string, length int) string {
	sum := sha256.Sum256([]byte(text))
	return Spell(sum[:], length)
}

// TagOf takes a project's name.
func TagOf(project string) string { return hash(project, TagLength) }

// WithChecksum takes the other three parts, and returns a suffix.
func WithChecksum(parts string) string { return parts + hash(parts, checksumLength) }

// SuffixesIn returns those in a text, in lower case. It also reads base64, in which JSON holds bytes.
func SuffixesIn(text string) (suffixes []string) {
	Cut(text, func(suffix string) bool {
		suffixes = append(suffixes, suffix)
		return false
	})
	return suffixes
}

// Cut leaves only the stem of each flat name in a text whose suffix is unwanted. It reads what SuffixesIn does.
func Cut(text string, isUnwanted func(suffix string) bool) string {
	if len(text) <= SuffixLength {
		return text
	}
	if !strings.Contains(text, Separator) {
		decoded, err := base64.StdEncoding.DecodeString(text)
		if err != nil {
			return text
		}
		if cut := Cut(string(decoded), isUnwanted); len(cut) < len(decoded) {
			return base64.StdEncoding.EncodeToString([]byte(cut))
		}
		return text
	}
	return candidates.ReplaceAllStringFunc(text, func(match string) string {
		suffix := strings.ToLower(match[len(Separator):])
		if suffix == WithChecksum(suffix[:SuffixLength-checksumLength]) && isUnwanted(suffix) {
			return ""
		}
		return match
	})
}

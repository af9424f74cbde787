// Package printable keeps text that somebody else chose from driving a terminal or a shell.
package printable

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// Line escapes line breaks and whatever else does not print.
func Line(text string) string {
	var line strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			line.WriteRune(r)
		} else {
			line.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return line.String()
}

var plainWord = regexp.MustCompile(`^[\w@:,./+-]+$`)

// ShellWord quotes an argument of a command that a user is invited to run.
func ShellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

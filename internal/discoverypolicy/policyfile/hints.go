package policyfile

import (
	"fmt"
	"regexp"
	"strings"
)

// unseenCauses are hard to spot in an editor, and the YAML library's messages do not name them.
var unseenCauses = []struct {
	pattern *regexp.Regexp
	advice  string
}{
	{pattern: regexp.MustCompile(`^ *\t\s*(- |[\w./-]+:)`), advice: "this line is indented with a tab; YAML needs spaces"},
	{pattern: regexp.MustCompile(`^[^#]*[\x{a0}\x{2007}\x{202f}\x{200b}]`), advice: "this line holds a no-break or zero-width space; type a plain one"},
	{pattern: regexp.MustCompile(`^[^#]*[“”„‘’]`), advice: `this line holds a curly quote; type a plain "`},
	{pattern: regexp.MustCompile("^```"), advice: "this line is a Markdown fence; remove it"},
}

// hint names the first likely cause of a file's errors, or returns nil.
func hint(file File) error {
	for i, line := range strings.Split(string(file.Content), "\n") {
		for _, cause := range unseenCauses {
			if cause.pattern.MatchString(line) {
				return fmt.Errorf("%s:%d: hint: %s", file.Path, i+1, cause.advice)
			}
		}
	}
	return nil
}

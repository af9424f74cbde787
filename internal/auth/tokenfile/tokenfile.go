// Package tokenfile refuses a --token-auth-file that upstream would misread. Upstream takes every line as CSV, and every byte as meant.
package tokenfile

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Check names the first line that would not do what it seems to. It never quotes a token.
func Check(path string) error {
	content, err := os.ReadFile(path)
	if err == nil {
		err = check(content)
	}
	if err != nil {
		return fmt.Errorf("--token-auth-file %s: %w", path, err)
	}
	return nil
}

func check(content []byte) error {
	reader := csv.NewReader(bytes.NewReader(content))
	reader.FieldsPerRecord = -1
	lineOfToken := map[string]int{}
	for {
		record, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("%w: save it as UTF-8 with no byte order mark, and put no space before a quote", err)
		}
		line, _ := reader.FieldPos(0)
		if problem := problemOf(record); problem != "" {
			return fmt.Errorf("line %d %s", line, problem)
		}
		if first, isTaken := lineOfToken[record[0]]; isTaken {
			return fmt.Errorf("line %d has the same token as line %d", line, first)
		}
		lineOfToken[record[0]] = line
	}
}

var columns = []string{"token", "user", "uid", "groups"}

func problemOf(record []string) string {
	token, whole := strings.TrimSpace(record[0]), strings.Join(record, ",")
	switch {
	case !utf8.ValidString(whole) || strings.Contains(whole, "\x00"):
		return "is not UTF-8: save the file in that encoding"
	case strings.HasPrefix(token, "\ufeff"):
		return "starts with a byte order mark, which would be part of the token: save the file as UTF-8 without one"
	case strings.HasPrefix(token, "#"), strings.HasPrefix(token, "//"), strings.HasPrefix(token, ";"):
		return "looks like a comment, but this file has none, and the line would still sign in: delete it"
	case strings.Contains(whole, "\r"):
		return "ends with a carriage return alone: save the file with Unix or Windows line ends"
	case len(record) < 3:
		return "must have a token, a user and a uid, with commas between them"
	case len(record) > len(columns) && strings.Join(record[len(columns):], "") != "":
		return `has over four columns, and the rest would be dropped: put the groups in one pair of quotes, as in "a,b"`
	case token == "" || record[1] == "":
		return "has no token or no user"
	case strings.Contains(record[2], ","):
		return "has a list where its uid should be: the groups are the fourth column"
	case strings.Contains(whole[len(record[0]):], ";"):
		return "has a semicolon, which would be part of a name: put commas between groups"
	case isHeading(record):
		return "looks like a heading, but would sign in: delete it"
	case strings.ContainsFunc(token, unicode.IsSpace):
		return "has a space in its token"
	}
	for i, text := range record[:min(len(record), len(columns))] {
		values := []string{text}
		if columns[i] == "groups" {
			values = strings.Split(text, ",")
		}
		for _, value := range values {
			if problem := problemOfValue(value); problem != "" {
				return fmt.Sprintf("has %s, which would be part of its %s", problem, columns[i])
			}
		}
	}
	return ""
}

func isHeading(record []string) bool {
	return slices.Contains([]string{"uid", "id", "user uid", "user id", "userid"}, strings.ToLower(strings.TrimSpace(record[2])))
}

func problemOfValue(value string) string {
	switch {
	case value != strings.TrimSpace(value):
		return "a space at the start or the end of a value"
	case strings.ContainsFunc(value, func(r rune) bool { return !unicode.IsPrint(r) }):
		return "a line break or an invisible character"
	case strings.Contains(value, " #"):
		return "a comment"
	case strings.ContainsAny(value, "“”‘’„"), strings.HasPrefix(value, "'"):
		return `a quotation mark other than "`
	default:
		return ""
	}
}

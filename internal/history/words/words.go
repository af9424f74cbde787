// Package words is how people write and read history. The server and the plugin share it.
package words

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"

	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// ErrUnclearTime marks text that is meant as a time, and cannot be taken as one.
var ErrUnclearTime = errors.New("the time is not clear")

var (
	startsWithDays = regexp.MustCompile(`^(\d{1,4})d(.*)$`)
	startsWithDate = regexp.MustCompile(`^\d{4}-\d\d-\d\d`)
)

// ParseTime reads a time in RFC 3339, or an age such as 20m or 2d. It refuses the future.
func ParseTime(text string, now time.Time) (time.Time, error) {
	text = strings.TrimSpace(text)
	if startsWithDate.MatchString(text) {
		when, err := time.Parse(time.RFC3339, strings.ToUpper(strings.Replace(text, " ", "T", 1)))
		switch {
		case err != nil:
			return when, fmt.Errorf("%w: give %q with its seconds and its zone, as in 2026-01-31T14:05:00Z or 2026-01-31T15:05:00+01:00", ErrUnclearTime, text)
		case when.After(now):
			return when, fmt.Errorf("%w: %s is in the future; give an earlier time", ErrUnclearTime, text)
		}
		return when, nil
	}
	days, rest := 0, text
	if parts := startsWithDays.FindStringSubmatch(text); parts != nil {
		days, _ = strconv.Atoi(parts[1]) // They are digits.
		rest = cmp.Or(parts[2], "0s")
	}
	age, err := time.ParseDuration(rest)
	if err != nil || age < 0 {
		return now, fmt.Errorf("%q is not understood: give a time such as 2026-01-31T14:05:00Z, an age such as 20m or 2d", text)
	}
	return now.Add(-age).Add(-time.Duration(days) * 24 * time.Hour), nil
}

// Target names an object in a line.
func Target(t tenantplane.Target) string {
	name := t.Name
	if t.Namespace != "" {
		name = t.Namespace + "/" + cmp.Or(t.Name, "*")
	}
	return strings.TrimSpace(path.Join(cmp.Or(t.Resource, "*"), t.Subresource) + " " + name)
}

// ActivityColumns come after an entry's ID.
var ActivityColumns = []string{"Time", "Project", "Actor", "Verb", "Object", "Count", "Details"}

// ActivityCells fills ActivityColumns.
func ActivityCells(a *tenantplane.Activity) []string {
	verb := a.Verb
	if a.Refused {
		verb += " (refused)"
	}
	return []string{a.Time.UTC().Format(time.RFC3339), a.Project, actorOf(a.Actor), verb, Target(a.Target), strconv.FormatInt(a.Count, 10), detailsOf(a)}
}

func actorOf(actor *tenantplane.Actor) string {
	switch {
	case actor == nil:
		return "(not recorded)"
	case actor.Impersonator != "":
		return actor.Impersonator + " as " + actor.Name
	case actor.Provider != "":
		return actor.Name + " for provider " + actor.Provider
	default:
		return actor.Name
	}
}

func detailsOf(a *tenantplane.Activity) string {
	var details []string
	add := func(isSo bool, format string, args ...any) {
		if isSo {
			details = append(details, fmt.Sprintf(format, args...))
		}
	}
	add(a.Summary, "many objects, not listed")
	if grant := a.Grant; grant != nil {
		add(len(grant.Added) > 0, "gave %s to %s", grant.Role, strings.Join(grant.Added, ", "))
		add(len(grant.Removed) > 0, "took %s from %s", grant.Role, strings.Join(grant.Removed, ", "))
	} else {
		add(len(a.Paths) > 0, "%s", strings.Join(a.Paths, ", "))
	}
	if cause := a.Cause; cause != nil {
		add(cause.Activity == "", "because %s %s was deleted", cause.Kind, cause.Name)
		add(cause.Activity != "", "because %s %s was deleted (%s)", cause.Kind, cause.Name, cause.Activity)
	}
	add(a.Restore != "", "by restore %s", a.Restore)
	add(a.Count > 1, "last at %s", a.LastTime.UTC().Format(time.TimeOnly))
	return strings.Join(details, "; ")
}

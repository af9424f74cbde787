package mirror

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

func newCircleScript(t *testing.T) script {
	s := newScript(t, 1<<20)
	s.Markers = kinds.Enrollments
	return s
}

func marker(project string) string { return "tenantplane.io/enrollments/" + project + "/certs" }

func (s script) listCircle(revision int64, from string) (keys []string) {
	list, err := s.ListCircle(Circle{Name: "certs"}, Prefix("/registry/secrets/"), revision, from)
	require.NoError(s.t, err)
	for _, record := range list.Records {
		keys = append(keys, fmt.Sprint(strings.TrimPrefix(record.Key, "/registry/secrets/"), "@", record.Revision))
	}
	return keys
}

func TestACircleIsListedAsItWasLessThoseWhoHaveLeft(t *testing.T) {
	s := newCircleScript(t)
	s.write(1, "secrets/a/ns/x", "secrets/a/ns/y", "secrets/a-b/ns/x", "secrets/late/ns/x", "secrets/left/ns/x", "secrets/stranger/ns/x")
	then := s.write(1, marker("a"), marker("a-b"), marker("left"), "tenantplane.io/enrollments/stranger/other")
	s.write(1, marker("late"), "secrets/a/ns/x", "secrets/a/ns/z")
	s.write(-1, marker("left"), "secrets/a/ns/y")

	assert.Equal(t, []string{"a-b/ns/x@2", "a/ns/x@4", "a/ns/z@4", "late/ns/x@2"}, s.listCircle(0, ""))
	assert.Equal(t, []string{"a-b/ns/x@2", "a/ns/x@2", "a/ns/y@2"}, s.listCircle(then, ""))
	assert.Equal(t, []string{"a/ns/y@2"}, s.listCircle(then, "/registry/secrets/a/ns/x\x00"))
}

func TestACirclesWatcherIsOfferedNothingOfOtherProjects(t *testing.T) {
	s := newCircleScript(t)
	start := s.write(1, marker("a"))
	_, w, err := s.ListAndWatch(Audience{Circle: Circle{Name: "certs"}}, Prefix("/registry/secrets/"))
	require.NoError(t, err)
	s.write(1, "secrets/a/ns/x", "secrets/b/ns/early", "configmaps/a/ns/x")
	s.write(1, marker("b"))
	s.write(-1, marker("a"))
	s.write(1, "secrets/a/ns/after", "secrets/b/ns/x")
	changes, _, _ := w.Take()
	assert.Equal(t, []string{"secrets/a/ns/x", marker("b"), marker("a"), "secrets/b/ns/x"}, keysOf(changes))

	// A stranger that loses its own history takes none of the circle's.
	for range 4 {
		s.write(600<<10, "secrets/stranger/ns/large")
	}
	assert.Equal(t, []string{"410"}, s.replay("secrets/", start))
	assert.Equal(t, []string{"secrets/b/ns/early", marker("b"), marker("a"), "secrets/b/ns/x"}, s.replayFor(Audience{Circle: Circle{Name: "certs"}}, "secrets/", start))
}

func TestACirclesHostIsInItOnceWhateverItHolds(t *testing.T) {
	s := newCircleScript(t)
	hosted := Audience{Circle: Circle{Name: "certs", Host: "home"}}
	start := s.write(1, "secrets/home/ns/early")
	records, w, err := s.ListAndWatch(hosted, Prefix("/registry/secrets/"))
	require.NoError(t, err)
	assert.Len(t, records, 1)

	s.write(1, "secrets/home/ns/x", "secrets/stranger/ns/x")
	s.write(1, marker("home"))
	s.write(1, "secrets/home/ns/y")
	s.write(-1, marker("home"))
	s.write(1, "secrets/home/ns/z")
	want := []string{"secrets/home/ns/x", "secrets/home/ns/y", "secrets/home/ns/z"}
	changes, _, _ := w.Take()
	assert.Equal(t, want, keysOf(changes))
	assert.Equal(t, want, s.replayFor(hosted, "secrets/", start))
}

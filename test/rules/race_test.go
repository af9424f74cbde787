package rules_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestEveryNameInTheRaceDetectorsListIsATest(t *testing.T) {
	makefile, err := os.ReadFile(harness.Root("Makefile"))
	require.NoError(t, err)
	files, err := filepath.Glob(harness.Root("test/integration/*_test.go"))
	require.NoError(t, err)
	var tests string
	for _, file := range files {
		source, err := os.ReadFile(file)
		require.NoError(t, err)
		tests += strings.Join(regexp.MustCompile(`func Test\w+`).FindAllString(string(source), -1), "\n") + "\n"
	}
	lists := regexp.MustCompile(`(?m)^RACE_TESTS := (?:\$\(RACE_TESTS\)\|)?(.*)`).FindAllSubmatch(makefile, -1)
	require.NotEmpty(t, lists)
	for _, list := range lists {
		for name := range strings.SplitSeq(strings.ReplaceAll(string(list[1]), "$$", "$"), "|") {
			assert.True(t, regexp.MustCompile("(?m)"+name).MatchString(tests), name)
		}
	}
}

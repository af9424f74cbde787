package server

import (
	"os"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	cliflag "k8s.io/component-base/cli/flag"
)

// TestEveryUpstreamFlagHasADecision fails when a new version of Kubernetes brings a flag, until someone has looked at what it does here.
func TestEveryUpstreamFlagHasADecision(t *testing.T) {
	file, err := os.ReadFile("testdata/upstream-flags.txt")
	require.NoError(t, err)
	decided := map[string]string{}
	for line := range strings.Lines(string(file)) {
		if words := strings.Fields(line); len(words) > 0 && words[0] != "#" {
			require.Len(t, words, 2, line)
			decided[words[0]] = words[1]
		}
	}

	offered := map[string]string{}
	var sections cliflag.NamedFlagSets
	newOptions().upstream.AddFlags(&sections)
	for _, section := range sections.FlagSets {
		section.VisitAll(func(flag *pflag.Flag) {
			switch {
			case droppedFlags.Has(flag.Name):
				offered[flag.Name] = "dropped"
			case refusedFlags[flag.Name] != "":
				offered[flag.Name] = "refused"
			default:
				offered[flag.Name] = "works"
			}
		})
	}
	assert.Equal(t, decided, offered)
}

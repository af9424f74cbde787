package flat

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantplane/tenantplane/internal/providers"
	"github.com/tenantplane/tenantplane/internal/providers/flatname"
)

var (
	web       = providers.Project{Name: "web", Organization: "acme", UID: "uid-of-web"}
	someNames = naming{key: []byte("a key")}
)

// These are stored by operators, here and elsewhere. Never change them.
func TestFlatNamesNeverChange(t *testing.T) {
	longProject := providers.Project{Name: strings.Repeat("p", 63), UID: "uid"}
	assert.Equal(t, []string{
		"web-default--jnpfp5xly7zaaygmvzcpx4mvuc", "ppppppppppppppppppppppppppp-default--zjwuowgcvcgyd7ksjvvd7uok6l",
		"nnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnn--jnpfp5xldy5gj4nnytbmgcowdl", "invalid--jnpfp5xlmrkxolies7qego5hsx",
	}, []string{
		someNames.flat(web, "default"), someNames.flat(longProject, "default"), someNames.flat(web, strings.Repeat("n", 63)), someNames.flat(web, "No/Name"),
	})
}

func TestAFlatNameIsValidAndStandsForOneNamespace(t *testing.T) {
	random, seen := rand.New(rand.NewPCG(26, 1)), map[string]place{}
	label := func() string {
		middle := make([]byte, random.IntN(62))
		for i := range middle {
			middle[i] = "aa-"[random.IntN(3)]
		}
		return "a" + string(middle) + "a"
	}
	for range 2000 {
		at := place{project: providers.Project{Name: label(), UID: types.UID(fmt.Sprint(random.IntN(2)))}, namespace: label()}
		at.project.UID += types.UID(at.project.Name)
		flat := someNames.flat(at.project, at.namespace)
		require.Empty(t, content.IsDNS1123Label(flat), flat)
		require.Equal(t, at, cmp.Or(seen[flat], at))
		seen[flat] = at

		name, isFlat := someNames.parse(flat)
		require.True(t, isFlat, flat)
		namespace, found := someNames.oneOf(name.inStem(at.project.Name), at.project, name)
		require.Equal(t, len(at.namespace) <= maxStem, found, flat)
		require.Equal(t, at.namespace, cmp.Or(namespace, at.namespace))

		at.project.UID = "a later project"
		_, found = someNames.oneOf([]string{at.namespace}, at.project, name)
		require.False(t, found)
	}
}

func TestWhatIsNoFlatName(t *testing.T) {
	flat := someNames.flat(web, "default")
	for _, text := range []string{
		"", "default", flat[:len(flat)-1], flat + "a", strings.ToUpper(flat), flat[len("web-default"):],
		"web-default--" + strings.Repeat("a", flatname.SuffixLength), naming{key: []byte("another")}.flat(web, "default"),
	} {
		_, isFlat := someNames.parse(text)
		assert.False(t, isFlat, text)
	}
}

package backends

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestDiscoveryTimeoutFollowsTheProbes(t *testing.T) {
	const ms = time.Millisecond
	for name, test := range map[string]struct {
		probes []time.Duration
		want   time.Duration
	}{
		"not probed yet":              {want: 5000 * ms},
		"quick":                       {probes: []time.Duration{5 * ms}, want: 910 * ms},
		"slow":                        {probes: []time.Duration{5 * ms, 2000 * ms}, want: 4900 * ms},
		"slow, and then quick once":   {probes: []time.Duration{2000 * ms, 5 * ms}, want: 3900 * ms},
		"as slow as upstream permits": {probes: []time.Duration{4000 * ms}, want: 5000 * ms},
	} {
		var r Registry
		for _, took := range test.probes {
			r.noteProbe("v1.example.com", took)
		}
		assert.Equal(t, test.want, r.discoveryTimeout("v1.example.com"), name)
	}
}

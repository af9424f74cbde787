package words

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseTime(t *testing.T) {
	now := time.Date(2026, 5, 10, 12, 0, 0, 0, time.UTC)
	for text, ago := range map[string]time.Duration{
		"20m": 20 * time.Minute, " 1h30m ": 90 * time.Minute, "2d": 48 * time.Hour, "1d12h": 36 * time.Hour, "0s": 0,
		"2026-05-10T11:00:00Z": time.Hour, "2026-05-10 11:00:00z": time.Hour, "2026-05-10T13:00:00.5+02:00": time.Hour - time.Second/2,
	} {
		when, err := ParseTime(text, now)
		require.NoError(t, err, text)
		assert.Equal(t, ago, now.Sub(when), text)
	}
	for text, refusal := range map[string]string{
		"": "not understood", "20": "not understood", "-5m": "not understood", "1d-5m": "not understood", "yesterday": "not understood",
		"2026-05-10": "zone", "2026-05-10T11:00:00": "zone", "2026-05-10T12:00:01Z": "future",
	} {
		_, err := ParseTime(text, now)
		assert.ErrorContains(t, err, refusal, text)
	}
}

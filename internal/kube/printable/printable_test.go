package printable

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLine(t *testing.T) {
	for text, want := range map[string]string{
		"Zoë's 名前":        "Zoë's 名前",
		"a\x1b[2J\nb\r\t": `a\x1b[2J\nb\r\t`,
		"\u009b\u202e":    `\u009b\u202e`,
	} {
		assert.Equal(t, want, Line(text))
	}
}

func TestShellWord(t *testing.T) {
	for text, want := range map[string]string{
		"ann@example.com": "ann@example.com", "auth0|12345": "'auth0|12345'", "$(id) o'hara": `'$(id) o'\''hara'`, "": "''",
	} {
		assert.Equal(t, want, ShellWord(text))
	}
}

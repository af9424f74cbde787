package policycmd

import (
	"bytes"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"

	"github.com/tenantplane/tenantplane/internal/cli"
)

func run(command *cobra.Command, line string) (printed string, code int) {
	var out bytes.Buffer
	command.SetOut(&out)
	command.SetErr(&out)
	command.SetArgs(strings.Fields(line))
	code = cli.Run(command)
	return out.String(), code
}

func TestOneIsAnAnswerAndTwoIsTrouble(t *testing.T) {
	for line, want := range map[string]struct {
		code int
		says string
	}{
		"explain cm":                           {code: 0, says: "configmaps is visible"},
		"explain roles":                        {code: 1, says: "is hidden"},
		"explain secrets --organization acme":  {code: 1, says: "never served"},
		"explain secrts":                       {code: 2, says: "did you mean secrets"},
		"explain cm -o yaml":                   {code: 2, says: "table or json"},
		"explain cm --user a --organization b": {code: 2, says: "usage"},
		"check no-such-file":                   {code: 2, says: "no-such-file"},
		"explian":                              {code: 2, says: "unknown command"},
	} {
		printed, code := run(New(), line)
		assert.Equal(t, want.code, code, line)
		assert.Contains(t, printed, want.says, line)
	}
}

package integration_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// terminalWith returns a terminal on which a line has been typed.
func terminalWith(t *testing.T, typed string) *os.File {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	require.NoError(t, err)
	require.NoError(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, errors.Join(terminal.Close(), keyboard.Close())) })
	_, err = keyboard.WriteString(typed + "\n")
	require.NoError(t, err)
	return terminal
}

func TestOnATerminalDeleteAsksForTheName(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	acme.Project("web").Create(secrets, named("x"))
	answer := func(typed string) harness.Result {
		command := plugin{t: t, kubeconfig: acme.Kubeconfig()}.command("delete web")
		command.Stdin = terminalWith(t, typed)
		return harness.Run(t, command)
	}
	refused := answer("y")
	assert.Equal(t, 1, refused.Code)
	assert.Contains(t, refused.Stderr, "1 secrets")
	assert.Nil(t, acme.Get(harness.Projects+"/web").Object().DeletionTimestamp)
	assert.Zero(t, answer("web").Code)
	acme.Want(http.StatusNotFound, http.MethodGet, harness.Projects+"/web", "")
}

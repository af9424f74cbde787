package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Postgres is a PostgreSQL server of a test's own.
type Postgres struct {
	*Process
	URL string

	t    testing.TB
	dir  string
	port int
}

// nobody runs PostgreSQL in place of root, which it refuses.
const nobody = 65534

// StartPostgres skips the test if postgres is not on the PATH.
func StartPostgres(t testing.TB) *Postgres {
	t.Helper()
	Program(t, "postgres")
	// Another user could not enter the test's own directory.
	dir, err := os.MkdirTemp("", "postgres-")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	if os.Getuid() == 0 {
		require.NoError(t, os.Chown(dir, nobody, nobody))
	}
	p := &Postgres{t: t, dir: dir, port: FreePort(t)}
	p.URL = fmt.Sprintf("postgres://history@127.0.0.1:%d/postgres?sslmode=disable", p.port)
	made := Run(t, p.command("initdb", "--username=history", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"))
	require.Zero(t, made.Code, made.Stderr)
	p.Start()
	return p
}

func (p *Postgres) command(program string, args ...string) *exec.Cmd {
	command := exec.Command(filepath.Join(filepath.Dir(Program(p.t, "postgres")), program), append([]string{"-D", p.dir}, args...)...)
	command.Dir = p.dir
	if os.Getuid() == 0 {
		command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return command
}

// Start returns once it takes connections.
func (p *Postgres) Start() {
	p.t.Helper()
	process := Spawn(p.t, p.command("postgres", "-h", "127.0.0.1", "-p", strconv.Itoa(p.port), "-k", "", "-c", "fsync=off", "-c", "shared_buffers=32MB"))
	p.Process = process
	p.t.Cleanup(func() { crash(p.t, process) }) // Killing it would leave its children behind.
	Until(p.t, "PostgreSQL to start", func() bool {
		require.False(p.t, p.Exited(), p.Logs())
		return strings.Contains(p.Logs(), "ready to accept connections")
	})
}

// Crash stops it with no warning to its clients.
func (p *Postgres) Crash() { crash(p.t, p.Process) }

func crash(t testing.TB, process *Process) {
	if !process.Exited() {
		process.Signal(syscall.SIGQUIT)
		Until(t, "PostgreSQL to stop", process.Exited)
	}
}

// Flag makes a server keep its history here.
func (p *Postgres) Flag() string { return "--history-database=" + p.URL }

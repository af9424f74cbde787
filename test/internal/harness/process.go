// Package harness runs the real programs for tests and benchmarks, on loopback only.
package harness

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// patience bounds every wait. It is long, because no test asserts speed.
const patience = 90 * time.Second

// Root returns a path inside the repository.
func Root(elements ...string) string {
	_, here, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(here), "../../..", filepath.Join(elements...))
}

var otherServer = flag.String("server", "", "Another build of the server to test, such as an earlier release, to see that a test can fail.")

var builds sync.Map // Package path to a func() (string, error).

// Binary builds a main package once, with the race detector if the test has it. It keeps
// the result under bin/, so that Go links it again only when it has changed.
func Binary(t testing.TB, pkg string) string {
	t.Helper()
	if pkg == "cmd/apiserver" && *otherServer != "" {
		return *otherServer
	}
	build, _ := builds.LoadOrStore(pkg, sync.OnceValues(func() (string, error) {
		args, dir := []string{"build"}, Root("bin")
		if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
			args, dir = append(args, "-race"), Root("bin", "race")
		}
		command := exec.Command("go", append(args, "-o", dir+"/", "./"+pkg)...)
		command.Dir = Root()
		if output, err := command.CombinedOutput(); err != nil {
			return "", fmt.Errorf("%w: %s", err, output)
		}
		return filepath.Join(dir, filepath.Base(pkg)), nil
	}))
	path, err := build.(func() (string, error))()
	require.NoError(t, err)
	return path
}

// Result is how a command ended.
type Result struct {
	Code           int
	Stdout, Stderr string
}

// Run runs a command to its end.
func Run(t testing.TB, command *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	command.Stdout, command.Stderr = &stdout, &stderr
	require.NoError(t, command.Start())
	defer time.AfterFunc(patience, func() { _ = command.Process.Kill() }).Stop()
	if err, exit := command.Wait(), (*exec.ExitError)(nil); !errors.As(err, &exit) {
		require.NoError(t, err)
	}
	return Result{Code: command.ProcessState.ExitCode(), Stdout: stdout.String(), Stderr: stderr.String()}
}

// Process is a program that runs until the test ends.
type Process struct {
	t       testing.TB
	command *exec.Cmd
	log     string
	exited  chan struct{}
}

// Spawn starts a command. The test fails if the program panics or races.
func Spawn(t testing.TB, command *exec.Cmd) *Process {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	command.Stdout, command.Stderr = log, log
	require.NoError(t, errors.Join(command.Start(), log.Close()))
	p := &Process{t: t, command: command, log: log.Name(), exited: make(chan struct{})}
	go func() {
		_ = command.Wait() // Stop reports the exit code.
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		logs := p.Logs()
		for _, sign := range []string{"DATA RACE", "panic:", "Observed a panic", "fatal error:"} {
			if at := bytes.Index([]byte(logs), []byte(sign)); at >= 0 {
				t.Errorf("%s: %.4000s", filepath.Base(command.Path), logs[at:])
			}
		}
		if t.Failed() {
			t.Logf("the errors of %s:\n%.3000s", filepath.Base(command.Path), strings.Join(p.Errors(), "\n"))
		}
	})
	return p
}

// PID is the process's ID.
func (p *Process) PID() int { return p.command.Process.Pid }

// Logs returns both output streams so far.
func (p *Process) Logs() string {
	logs, err := os.ReadFile(p.log)
	require.NoError(p.t, err)
	return string(logs)
}

// HasBanner reports whether the process has said that it is ready.
func (p *Process) HasBanner() bool { return strings.Contains(p.Logs(), "tenantplane is ready") }

var errorLine = regexp.MustCompile(`(?m)^([EF]\d{4} |error: ).*`)

// Errors returns the log's error lines.
func (p *Process) Errors() []string { return errorLine.FindAllString(p.Logs(), -1) }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Signal sends a signal.
func (p *Process) Signal(signal syscall.Signal) {
	require.NoError(p.t, p.command.Process.Signal(signal))
}

// Kill is kill -9.
func (p *Process) Kill() {
	_ = p.command.Process.Kill() // It may have ended already.
	<-p.exited
}

// Stop sends SIGTERM and returns the exit code.
func (p *Process) Stop() int {
	p.Signal(syscall.SIGTERM)
	Until(p.t, "the process to exit", p.Exited)
	return p.command.ProcessState.ExitCode()
}

// FreePort returns a port that is free on loopback, and that it has not returned before.
// The range is below the kernel's own, so that no connection takes the port in the meantime.
func FreePort(t testing.TB) int {
	for range 1000 {
		port := 10_000 + (os.Getpid()*499+int(portsTaken.Add(1)))%20_000
		if listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port)); err == nil {
			require.NoError(t, listener.Close())
			return port
		}
	}
	require.FailNow(t, "no free port")
	return 0
}

var portsTaken atomic.Int32

// Until polls until done, and says what it was waiting for if that never comes.
func Until(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(25 * time.Millisecond) {
		require.Less(t, time.Now(), deadline, "timed out waiting for %s", what)
	}
}

// Eventually polls until the assertions hold, and shows the last failures if they never do.
func Eventually(t testing.TB, assertions func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, assertions, patience, 50*time.Millisecond)
}

// WriteFile writes a file in a new temporary directory, and returns its path.
func WriteFile(t testing.TB, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// Program returns the path of somebody else's program. Without it the test is skipped, unless CI has said that it is installed.
func Program(t testing.TB, name string) string {
	path, err := exec.LookPath(name)
	if err != nil {
		require.NotContains(t, strings.Fields(os.Getenv("TENANTPLANE_REQUIRED_PROGRAMS")), name, "it should have been installed")
		t.Skipf("there is no %s on PATH", name)
	}
	return path
}

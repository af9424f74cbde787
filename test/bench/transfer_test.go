package bench_test

import (
	"encoding/base64"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// timed runs a command to its end, and returns how long it took and its peak resident memory in MiB.
func timed(b *testing.B, kubeconfig string, out io.Writer, program string, args ...string) (time.Duration, int64) {
	command := exec.Command(program, args...)
	var problems strings.Builder
	command.Env, command.Stdout, command.Stderr = append(os.Environ(), "KUBECONFIG="+kubeconfig, "HOME="+b.TempDir()), out, &problems
	start := time.Now()
	require.NoError(b, command.Run(), problems.String())
	return time.Since(start).Round(100 * time.Millisecond), command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss >> 10
}

// BenchmarkTransfer exports and imports ConfigMaps of 10 KB, and then does the same with kubectl.
func BenchmarkTransfer(b *testing.B) {
	const few, many = 2000, 20_000
	// kubectl apply stores each object twice.
	f := newFleet(b, "--max-project-bytes=1Gi", "--max-write-bytes-per-second=0")
	acme, plugin := f.Organization("acme", "alice"), harness.Binary(b, "cmd/kubectl-project")
	source, took := acme.Project("source"), map[int]time.Duration{}
	filled := 0
	for _, objects := range []int{few, many} {
		inParallel(b, 16, filled, objects, func(i int) error {
			noise := make([]byte, 7200)
			_, _ = rand.NewChaCha8([32]byte{byte(i), byte(i >> 8)}).Read(noise) // It never fails.
			body := fmt.Sprintf(`{"metadata":{"name":"o%d"},"data":{"k":%q}}`, i, base64.StdEncoding.EncodeToString(noise))
			return want(http.StatusCreated, source.Do(http.MethodPost, configMaps, body))
		})
		filled = objects
		file := filepath.Join(b.TempDir(), "export.zip")
		exporting, exportMiB := timed(b, acme.Kubeconfig(), nil, plugin, "export", "source", "--file", file)
		importing, importMiB := timed(b, acme.Kubeconfig(), nil, plugin, "import", fmt.Sprint("copy-", objects), "--file", file)
		took[objects] = exporting + importing
		report("%d objects: export %v, %d MiB; import %v, %d MiB", objects, exporting, exportMiB, importing, importMiB)
	}
	report("ten times the objects take %.1f times as long", ratio(took[many], took[few]))

	if _, err := exec.LookPath("kubectl"); err != nil {
		b.Skip("there is no kubectl on PATH")
	}
	dump, err := os.Create(filepath.Join(b.TempDir(), "dump.yaml"))
	require.NoError(b, err)
	defer dump.Close()
	getting, getMiB := timed(b, source.Kubeconfig(), dump, "kubectl", "get", "configmaps", "-o", "yaml")
	applying, applyMiB := timed(b, acme.Project("applied").Kubeconfig(), nil, "kubectl", "apply", "-f", dump.Name())
	report("kubectl: get %v, %d MiB; apply %v, %d MiB; %.1f times as long", getting, getMiB, applying, applyMiB, ratio(getting+applying, took[many]))
}

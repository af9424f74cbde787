package integration_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// blocksOf returns a page's blocks of code in one language.
func blocksOf(t *testing.T, page, language string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(readFile(t, harness.Root(page)), -1) {
		blocks = append(blocks, match[1])
	}
	require.NotEmpty(t, blocks)
	return blocks
}

// desk is a directory in which a guide's people type. Each has a shell of their own.
type desk struct {
	t   *testing.T
	dir string
	// shells has each person's environment.
	shells map[string][]string
}

func newDesk(t *testing.T, kubeconfigs map[string]string) desk {
	harness.Program(t, "kubectl")
	d := desk{t: t, dir: t.TempDir(), shells: map[string][]string{}}
	for who, kubeconfig := range kubeconfigs {
		d.shells[who] = append(os.Environ(), "HOME="+t.TempDir(), "KUBECONFIG="+kubeconfig, "PATH="+filepath.Dir(harness.Binary(t, "cmd/kubectl-project"))+":"+os.Getenv("PATH"))
	}
	return d
}

func (d desk) save(name, content string) {
	require.NoError(d.t, os.WriteFile(filepath.Join(d.dir, name), []byte(content), 0o600))
}

func (d desk) command(who, script string) *exec.Cmd {
	require.Contains(d.t, d.shells, who)
	command := exec.Command("bash", "-euo", "pipefail", "-c", "exec 2>&1\n"+script)
	command.Dir, command.Env = d.dir, d.shells[who]
	return command
}

func (d desk) run(who, script string) string {
	d.t.Helper()
	result := harness.Run(d.t, d.command(who, script))
	require.Zero(d.t, result.Code, "%s\n%s", script, result.Stdout)
	return result.Stdout
}

// follow types each command of a page's consoles as the person whom its prompt names, and returns those names.
// It wants what the page shows, but for ages, times, the width of columns and what dots stand for.
func (d desk) follow(page string) (typists []string) {
	consoles := strings.Join(blocksOf(d.t, page, "console"), "")
	prompt := regexp.MustCompile(`(?m)^(\w+)\$ (.*)\n`)
	shown := prompt.Split(consoles, -1)[1:]
	for i, typed := range prompt.FindAllStringSubmatch(consoles, -1) {
		who, line := typed[1], typed[2]
		typists = append(typists, who)
		if variable, isExport := strings.CutPrefix(line, "export "); isExport {
			d.shells[who] = append(d.shells[who], variable)
			continue
		}
		result := harness.Run(d.t, d.command(who, line))
		pattern := regexp.MustCompile(` +`).ReplaceAllString(patternOf(shown[i]), " +")
		pattern = strings.ReplaceAll(pattern, `\.\.\.`, ".*")
		require.Regexp(d.t, pattern, result.Stdout, line)
		require.Equal(d.t, strings.HasPrefix(shown[i], "error:"), result.Code != 0, "%s\n%s", line, result.Stdout)
	}
	return typists
}

func TestFromSignUpToTheBill(t *testing.T) {
	t.Parallel()
	const page = "docs/customers.md"
	issuer := harness.StartIssuer(t)
	s := harness.Start(t, append(issuer.Flags(), harness.FilterOn, "--signup-plan=free")...)
	d := newDesk(t, map[string]string{"you": s.Admin.Kubeconfig(), "ann": issuer.Kubeconfig(s, "ann@example.com"), "ben": issuer.Kubeconfig(s, "ben@example.com")})
	d.save("plan.yaml", blocksOf(t, page, "yaml")[0])
	assert.NotContains(t, d.follow(page)[1:], "you", "the operator does nothing after the set-up")
	assert.Equal(t, "You have no projects.\n", d.run("ben", "kubectl project list"))
	assert.Empty(t, s.Errors())
}

func TestTheGuideToCI(t *testing.T) {
	t.Parallel()
	const page = "docs/ci.md"
	issuer := harness.StartIssuer(t)
	trust := strings.Replace(blocksOf(t, page, "yaml")[0], "https://token.actions.githubusercontent.com",
		fmt.Sprintf("%s\n      certificateAuthority: %q", issuer.URL(), issuer.Certificate()), 1)
	s := harness.Start(t, harness.FilterOn, "--signup-plan=free", "--authentication-config", harness.WriteFile(t, "authentication.yaml", trust))
	acme := s.Organization("acme", "alice")
	acme.Project("production")
	token := issuer.JobToken("repo:acme/shop:pull_request", "tenantplane")
	s.As(token).AwaitCode(http.StatusOK, "/apis")

	d := newDesk(t, map[string]string{"ann": s.As("alice").Kubeconfig(), "job": "none"})
	d.shells["job"] = append(d.shells["job"], "SERVER="+s.Admin.Config.Host, "ID_TOKEN="+token)
	d.save("ca.crt", string(s.Admin.Config.CAData))
	d.follow(page)

	job := s.As(token)
	job.InProject("pr-13").Create(secrets, named("x"))
	job.InProject("production").Want(http.StatusForbidden, http.MethodGet, secrets, "")
	job.In(scope.ForOrganization("acme")).Want(http.StatusForbidden, http.MethodDelete, harness.Projects+"/production", "")
	job.Want(http.StatusForbidden, http.MethodPost, harness.Organizations, harness.Manifest("Organization", "jobs"))
	s.As(issuer.JobToken("repo:other/shop:pull_request", "tenantplane")).InProject("pr-13").Want(http.StatusForbidden, http.MethodGet, secrets, "")
	s.As(issuer.JobToken("repo:acme/shop:pull_request", "another")).InProject("pr-13").Want(http.StatusUnauthorized, http.MethodGet, secrets, "")
}

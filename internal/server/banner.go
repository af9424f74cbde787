package server

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/tenantplane/tenantplane/featuregates"
	"github.com/tenantplane/tenantplane/internal/datadir/credentials"
	"github.com/tenantplane/tenantplane/internal/kube/printable"
)

// printBanner writes to standard output, which the logs do not use.
func (a *assembly) printBanner() {
	filter := fmt.Sprintf("off (turn it on with --feature-gates=%s=true)", featuregates.DiscoveryContextFilter)
	if a.policy.Set().Filtering {
		filter = "on"
	}
	admin := displayPath(a.credentials.Kubeconfig("admin"))
	lines := []string{"URL:               " + a.credentials.URL, "Data:              " + a.describeData(), "History:           " + a.describeHistory(), "Discovery filter:  " + filter}
	switch {
	case a.credentials.ServerCA == "":
		lines = append(lines, "Kubeconfig:        none, as --client-ca-file replaces the built-in CA",
			"Try:               curl -k "+a.credentials.URL+"/version")
	case a.options.demo:
		demo := displayPath(a.credentials.Kubeconfig(credentials.DemoName))
		lines = append(lines, "Kubeconfig:        "+admin, "Demo project:      "+demo, "Try:               kubectl --kubeconfig "+demo+" api-resources")
	default:
		lines = append(lines, "Kubeconfig:        "+admin, "Try:               kubectl --kubeconfig "+admin+" get projects")
	}
	_, _ = fmt.Fprintf(a.out, "\n==== tenantplane is ready ====\n  %s\n\n", strings.Join(lines, "\n  ")) // Nobody may be reading.
}

// describeData gives the whole path, because the default depends on where the server was started.
func (a *assembly) describeData() string {
	place := string(a.dir)
	if a.embedded == nil {
		place = fmt.Sprintf("%s in etcd at %s", a.root(), strings.Join(a.completed.Etcd.StorageConfig.Transport.ServerList, ","))
	}
	if a.installation.IsNew {
		return place + " (a new, empty database)"
	}
	return place
}

// displayPath is short, and safe to paste into a shell.
func displayPath(path string) string {
	if here, err := os.Getwd(); err == nil {
		if relative, err := filepath.Rel(here, path); err == nil && filepath.IsLocal(relative) {
			path = relative
		}
	}
	return printable.ShellWord(path)
}

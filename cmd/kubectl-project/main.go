// Command kubectl-project is the kubectl plugin for tenantplane's projects.
package main

import (
	"os"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/cli/projectcmd"
)

func main() {
	os.Exit(cli.Run(projectcmd.New(os.Args)))
}

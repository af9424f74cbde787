// Command apiserver is the tenantplane server.
package main

import (
	"os"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/pkg/server"
)

func main() {
	os.Exit(cli.Run(server.NewCommand()))
}

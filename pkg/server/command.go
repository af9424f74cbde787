// Package server lets another program run the tenantplane apiserver.
package server

import (
	"github.com/spf13/cobra"

	"github.com/tenantplane/tenantplane/internal/server"
)

// NewCommand returns the apiserver command with its subcommands. It configures
// process-wide state, such as feature gates and signals, so a process can have only one.
// An error that has an ExitCode() int method asks for that exit code.
func NewCommand() *cobra.Command { return server.NewCommand() }

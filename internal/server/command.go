// Package server assembles the tenantplane apiserver: options, then config, then run.
// It is all wiring; the decisions are in the packages that it imports.
package server

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	genericapiserver "k8s.io/apiserver/pkg/server"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/rest"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register"
	_ "k8s.io/component-base/metrics/prometheus/clientgo"
	"k8s.io/component-base/term"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/cli/datacmd"
	"github.com/tenantplane/tenantplane/internal/cli/policycmd"
	"github.com/tenantplane/tenantplane/internal/cli/storagecmd"
	"github.com/tenantplane/tenantplane/internal/cli/topcmd"
	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/server/logbound"
	"github.com/tenantplane/tenantplane/internal/server/version"
)

// NewCommand returns the apiserver command with its subcommands.
func NewCommand() *cobra.Command {
	o := newOptions()
	command := &cobra.Command{
		Use:     "apiserver",
		Short:   "Serve a Kubernetes-style API to many tenants",
		Long:    "Serve a Kubernetes-style API to many tenants, each with its own URL, data and discovery.\nNo flag is needed; try --demo.",
		Version: fmt.Sprintf("%s (Kubernetes %s)", version.Own(), version.Kubernetes()),
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := o.upstream.GenericServerRunOptions.ComponentGlobalsRegistry.Set(); err != nil {
				return err
			}
			if err := logsapi.ValidateAndApplyWithOptions(o.upstream.Logs, boundedStreams(o.upstream.Logs), utilfeature.DefaultFeatureGate); err != nil {
				return err
			}
			logs.InitLogs()
			defer logs.FlushLogs()
			// The server's own clients would otherwise log the warnings that it sends.
			rest.SetDefaultWarningHandler(rest.NoWarnings{})
			ignoreErrorsOfCancelledWork()
			return run(genericapiserver.SetupSignalContext(), o, command.OutOrStdout())
		},
	}
	command.CompletionOptions.HiddenDefaultCmd = true
	localKubeconfig := datadir.Dir(defaultDataDir).Join("admin.kubeconfig")
	command.AddCommand(policycmd.New(), topcmd.New(localKubeconfig))
	command.AddCommand(storagecmd.New(defaultDataDir, localKubeconfig)...)
	command.AddCommand(datacmd.New(defaultDataDir)...)

	sections := o.flags()
	for _, name := range sections.Order {
		command.Flags().AddFlagSet(sections.FlagSets[name])
	}
	o.given = command.Flags()
	showFlagsInSections(command, sections)
	return command
}

// boundedStreams drops nothing for an operator who has asked for detail.
func boundedStreams(config *logsapi.LoggingConfiguration) *logsapi.LoggingOptions {
	isPaced := config.Verbosity < 3 && len(config.VModule) == 0
	// The stream of information is written in batches, and only if its flag asks for it.
	return &logsapi.LoggingOptions{ErrorStream: logbound.New(os.Stderr, isPaced), InfoStream: os.Stdout}
}

// showFlagsInSections lists the subcommands before the server's many flags, and leaves their own help alone.
func showFlagsInSections(root *cobra.Command, sections cliflag.NamedFlagSets) {
	plainHelp := root.HelpFunc()
	root.SetHelpFunc(func(command *cobra.Command, args []string) {
		if command != root {
			plainHelp(command, args)
			return
		}
		root.SetErr(root.OutOrStdout())
		root.PrintErrf("%s\n\nUsage:\n  apiserver [flags]\n  apiserver COMMAND\n\nCommands:\n", root.Long)
		for _, sub := range root.Commands() {
			if sub.IsAvailableCommand() {
				root.PrintErrf("  %-18s%s\n", sub.Name(), sub.Short)
			}
		}
		columns, _, _ := term.TerminalSize(root.OutOrStdout()) // Zero means no wrapping.
		cliflag.PrintSections(root.OutOrStdout(), sections, columns)
	})
}

// ignoreErrorsOfCancelledWork keeps every informer from logging an error at shutdown.
func ignoreErrorsOfCancelledWork() {
	for i, handle := range utilruntime.ErrorHandlers {
		utilruntime.ErrorHandlers[i] = func(ctx context.Context, err error, message string, keysAndValues ...any) {
			if ctx.Err() == nil {
				handle(klog.NewContext(ctx, klog.FromContext(ctx).WithCallDepth(1)), err, message, keysAndValues...)
			}
		}
	}
}

package projectcmd

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/internal/cli"
)

func (p *plugin) newUsage() *cobra.Command {
	var project string
	command := &cobra.Command{
		Use:     "usage [NAME] [--since TIME [--until TIME]]",
		Short:   "Show what projects store and may store or, with --since, what they have used",
		Example: "  kubectl project usage\n  kubectl project usage --organization acme --since 2026-01 --until 2026-02 -o csv",
		Args:    cobra.MaximumNArgs(1), ValidArgsFunction: p.completeProjects,
	}
	output, asked := addListOutput(command), addPeriodFlags(command)
	command.Flag("output").Usage += " It also takes csv."
	command.RunE = func(command *cobra.Command, args []string) error {
		if len(args) > 0 {
			if err := refuseFlags(command, "the project is named already", "project"); err != nil {
				return err
			}
			project = args[0]
		}
		if asked.since == "" {
			if err := refuseFlags(command, "it needs --since", "until", "hourly"); err != nil {
				return err
			}
			return p.showStored(command, project, output)
		}
		spec, err := asked.spec(time.Now())
		if err != nil {
			return err
		}
		report, err := p.report(command.Context(), project, spec)
		if err != nil {
			return err
		}
		if output.isCSV() {
			return billAsCSV(report).PrintCSV(command.OutOrStdout())
		}
		return output.print(command, report, billAsTable(report))
	}
	p.addProjectFlag(command, &project)
	return command
}

func (p *plugin) showStored(command *cobra.Command, project string, output listOutput) error {
	in, err := p.tenant(project)
	if err != nil {
		return err
	}
	usages, err := in.Usages.List(command.Context(), metav1.ListOptions{})
	if err != nil {
		return err
	}
	table := cli.Table{Header: []string{"PROJECT", "PLAN", "RESOURCE", "USED", "ALLOWED", "ORGANIZATION"}, Empty: fmt.Sprintf("No projects in %s.", in.Scope)}
	text := func(name string) string { return cmp.Or(name, "-") }
	size := func(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
	if output.isCSV() {
		table.Header = strings.Fields(strings.ToLower(strings.Join(table.Header, " ")))
		text, size = cli.TextCell, func(bytes int64) string { return fmt.Sprint(bytes) }
	}
	for _, used := range usages.Items {
		table.Add(text(used.Name), text(used.Plan), "bytes", size(used.Bytes), size(used.BytesLimit), text(used.Organization))
		for _, kind := range used.Resources {
			table.Add(text(used.Name), text(used.Plan), text(kind.Resource), fmt.Sprint(kind.Objects), fmt.Sprint(kind.ObjectsLimit), text(used.Organization))
		}
	}
	if output.isCSV() {
		return table.PrintCSV(command.OutOrStdout())
	}
	return output.print(command, usages, table)
}

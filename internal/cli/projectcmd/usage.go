package projectcmd

import (
	"cmp"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/internal/cli"
)

func (p *plugin) newUsage() *cobra.Command {
	var project string
	command := &cobra.Command{Use: "usage [NAME]", Short: "Show what a project, or each of an organization's, stores and may store", Args: cobra.MaximumNArgs(1)}
	command.ValidArgsFunction = p.completeProjects
	output := addListOutput(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		if len(args) > 0 {
			if err := refuseFlags(command, "the project is named already", "project"); err != nil {
				return err
			}
			project = args[0]
		}
		in, err := p.tenant(project)
		if err != nil {
			return err
		}
		usages, err := in.Usages.List(command.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		table := cli.Table{Header: []string{"PROJECT", "PLAN", "RESOURCE", "USED", "ALLOWED"}, Empty: fmt.Sprintf("No projects in %s.", in.Scope)}
		for _, used := range usages.Items {
			plan := cmp.Or(used.Plan, "-")
			table.Add(used.Name, plan, "bytes", humanize.IBytes(uint64(used.Bytes)), humanize.IBytes(uint64(used.BytesLimit)))
			for _, kind := range used.Resources {
				table.Add(used.Name, plan, kind.Resource, fmt.Sprint(kind.Objects), fmt.Sprint(kind.ObjectsLimit))
			}
		}
		return output.print(command, usages, table)
	}
	p.addProjectFlag(command, &project)
	return command
}

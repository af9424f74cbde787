package projectcmd

import (
	"cmp"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
		s, in, err := p.tenant(project)
		if err != nil {
			return err
		}
		client, err := s.tenantplane(in)
		if err != nil {
			return err
		}
		usages, err := client.Usages.List(command.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		t := table{header: []string{"PROJECT", "PLAN", "RESOURCE", "USED", "ALLOWED"}, empty: fmt.Sprintf("No projects in %s.", in)}
		for _, used := range usages.Items {
			plan := cmp.Or(used.Plan, "-")
			t.rows = append(t.rows, []string{used.Name, plan, "bytes", humanize.IBytes(uint64(used.Bytes)), humanize.IBytes(uint64(used.BytesLimit))})
			for _, kind := range used.Resources {
				t.rows = append(t.rows, []string{used.Name, plan, kind.Resource, fmt.Sprint(kind.Objects), fmt.Sprint(kind.ObjectsLimit)})
			}
		}
		return output.print(command, usages, t)
	}
	p.addProjectFlag(command, &project)
	return command
}

package policycmd

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/discoverypolicy/policyset"
	"github.com/tenantplane/tenantplane/pkg/discovery"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

type diffResult struct {
	Changes []policyset.Change `json:"changes"`
}

func (c *common) newDiff() *cobra.Command {
	var from []string
	command := &cobra.Command{
		Use:   "diff [--from PATH] PATH...",
		Short: "Show what would appear and disappear in each context",
		Long: `Show what would appear and disappear in each context, and with a server, in how many projects.
The policies in PATH replace those in --from, and the server's of the same names.
Exits 0 if nothing changes, 1 if something does, and 2 on trouble.`,
		Args: func(_ *cobra.Command, paths []string) error {
			if len(paths)+len(from) == 0 {
				return errors.New("name the new policy files, or with --from, the old ones")
			}
			return nil
		},
		RunE: func(command *cobra.Command, paths []string) error {
			old, oldErr := discovery.Load(from...)
			proposed, proposedErr := discovery.Load(paths...)
			w, worldErr := c.loadWorld(command.Context())
			if err := errors.Join(oldErr, proposedErr, worldErr); err != nil {
				return err
			}
			projects, err := w.projectLabels(command.Context())
			if err != nil {
				return err
			}
			changes := policyset.Diff(w.set.With(old...), w.set.Without(old...).With(proposed...), w.resources, projects)
			table := cli.Table{Header: []string{"CONTEXT", "RESOURCE", "CHANGE", "PROJECTS"}, Empty: "No change."}
			for _, change := range changes {
				verb := "disappears"
				if change.Appears {
					verb = "appears"
				}
				table.Add(string(change.Context), inVersions(change.Resource, change.Version), verb, reach(change, len(projects)))
			}
			if err := c.output.Print(command.OutOrStdout(), diffResult{Changes: changes}, table); err != nil || len(changes) == 0 {
				return err
			}
			return errAnswerIsNo
		},
	}
	command.Flags().StringArrayVar(&from, "from", nil, "The policy files as they are now. May repeat.")
	return command
}

func reach(change policyset.Change, projects int) string {
	switch {
	case change.Context != scope.Project:
		return "-"
	case change.Projects != nil:
		return fmt.Sprintf("%d of %d", *change.Projects, projects)
	default:
		return cmp.Or(change.Selector, "any")
	}
}

// inVersions is the bare name if no version is given.
func inVersions(resource string, versions ...string) string {
	if named := strings.Join(versions, ","); named != "" {
		return resource + " (" + named + ")"
	}
	return resource
}

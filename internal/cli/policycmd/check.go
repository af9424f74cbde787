package policycmd

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/discoverypolicy/policyfile"
	"github.com/tenantplane/tenantplane/internal/discoverypolicy/policyset"
	"github.com/tenantplane/tenantplane/pkg/discovery"
)

type checkResult struct {
	Policies int                 `json:"policies"`
	Findings []policyset.Finding `json:"findings"`
}

func (c *common) newCheck() *cobra.Command {
	return &cobra.Command{
		Use:   "check PATH...",
		Short: "Find mistakes in policy files, and changes that would break clients",
		Long:  "Find mistakes in policy files, and changes that would break clients.\nExits 0 with warnings at most, 1 on an error in a policy, and 2 on any other trouble.",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(command *cobra.Command, paths []string) error {
			w, err := c.loadWorld(command.Context())
			if err != nil {
				return err
			}
			projects, err := w.projectLabels(command.Context())
			if err != nil {
				return err
			}
			result, err := w.check(paths, projects)
			if err != nil {
				return err
			}
			table := cli.Table{
				Header: []string{"SEVERITY", "FILE", "POLICY", "FIELD", "MESSAGE"}, Empty: fmt.Sprintf("No findings. Policies checked: %d.", result.Policies),
			}
			for _, f := range result.Findings {
				table.Add(string(f.Severity), cmp.Or(f.File, "-"), cmp.Or(f.Policy, "-"), cmp.Or(f.Field, "-"), f.Message)
			}
			if err := c.output.Print(command.OutOrStdout(), result, table); err != nil {
				return err
			}
			if slices.ContainsFunc(result.Findings, func(f policyset.Finding) bool { return f.Severity == policyset.Error }) {
				return errAnswerIsNo
			}
			return nil
		},
	}
}

func (w *world) check(paths []string, projects []labels.Set) (checkResult, error) {
	policies, err := discovery.Load(paths...)
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return checkResult{}, err
	}
	result, set := checkResult{Policies: len(policies), Findings: []policyset.Finding{}}, w.set.With(policies...)
	if err == nil {
		err = set.CheckLimits(func() []labels.Set { return projects })
	}
	if err != nil {
		// The YAML library indents the lines that continue a message.
		for line := range strings.Lines(strings.ReplaceAll(err.Error(), "\n  ", " ")) {
			result.Findings = append(result.Findings, policyset.Finding{Severity: policyset.Error, Message: strings.TrimSpace(line)})
		}
	} else if len(policies) == 0 {
		result.Findings = append(result.Findings, policyset.Finding{Severity: policyset.Warning, Message: "there is no policy in " + strings.Join(paths, ", ")})
	}
	for _, reason := range policyfile.PassedOver(paths) {
		result.Findings = append(result.Findings, policyset.Finding{Severity: policyset.Warning, Message: reason})
	}
	for _, policy := range policies {
		result.Findings = append(result.Findings, set.Check(policy, w.resources)...)
	}
	return result, nil
}

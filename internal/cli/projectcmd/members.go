package projectcmd

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/kube/printable"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

func (p *plugin) newMembers() *cobra.Command {
	var project string
	command := &cobra.Command{Use: "members", Short: "List who has a role in a project or an organization", Args: exactArgs(0)}
	output := addListOutput(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		in, err := p.tenant(project)
		if err != nil {
			return err
		}
		members, err := in.Members.List(command.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		table := cli.Table{Header: []string{"KIND", "NAME", "ROLE"}, Empty: fmt.Sprintf("Nobody has a role in %s.", in.Scope)}
		for _, member := range members.Items {
			for _, grant := range member.Grants {
				table.Add(member.Subject.Kind, nameOf(member.Subject), grant.String())
			}
		}
		return output.print(command, members, table)
	}
	p.addProjectFlag(command, &project)
	return command
}

func nameOf(subject tenantplane.Subject) string {
	if subject.Namespace != "" {
		return subject.Namespace + "/" + subject.Name
	}
	return subject.Name
}

func grantsOf(members *tenantplane.MemberList, subject rbacv1.Subject) (grants []tenantplane.Grant) {
	for _, member := range members.Items {
		if isSameSubject(subject, rbacv1.Subject{Kind: member.Subject.Kind, Name: member.Subject.Name, Namespace: member.Subject.Namespace}) {
			grants = append(grants, member.Grants...)
		}
	}
	return grants
}

func describe(grants []tenantplane.Grant) string {
	described := make([]string, len(grants))
	for i, grant := range grants {
		described[i] = grant.String()
	}
	return strings.Join(slices.Compact(described), "; ")
}

// sayWhatRemains follows every command that takes access away. The server does not know who is in a group, so it names them all.
func sayWhatRemains(command *cobra.Command, in *clients.Set, subject rbacv1.Subject) error {
	members, err := in.Members.List(command.Context(), metav1.ListOptions{})
	if err != nil {
		warn(command, "cannot tell what else gives %q access: %v", subject.Name, err)
		return nil
	}
	var lines []string
	if kept := grantsOf(members, subject); len(kept) > 0 {
		lines = append(lines, fmt.Sprintf("%s %q still has %s.", subject.Kind, subject.Name, describe(kept)))
		if subject.Kind == rbacv1.UserKind {
			lines = append(lines, fmt.Sprintf("To take them out of the organization and all its projects, run `kubectl project remove-member %s`.", asArgument(subject.Name)))
		}
	}
	for _, member := range members.Items {
		// A service account is only ever in Kubernetes' own groups.
		mayHold := subject.Kind == rbacv1.UserKind || subject.Kind == rbacv1.ServiceAccountKind && strings.HasPrefix(member.Subject.Name, "system:")
		if member.Subject.Kind == rbacv1.GroupKind && mayHold {
			lines = append(lines, fmt.Sprintf("If %q is in the group %q, they still have %s.", subject.Name, member.Subject.Name, describe(member.Grants)))
		}
	}
	return sayLines(command, lines)
}

func asArgument(name string) string {
	if strings.HasPrefix(name, "-") {
		return "-- " + printable.ShellWord(name)
	}
	return printable.ShellWord(name)
}

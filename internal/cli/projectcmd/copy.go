package projectcmd

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/transfer"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// copying takes projects from one server to another.
type copying struct {
	selection transfer.Selection
	// source is at its platform.
	source transfer.Client
	// isMove is true between two servers.
	isMove bool
	// isTargetChosen is true if the user has named the target's organization, and so knows whose it is.
	isTargetChosen bool
}

func (p *plugin) newCopy() *cobra.Command {
	var fromContext, toContext, toName, toOrganization string
	var renames map[string]string
	command := &cobra.Command{
		Use:   "copy (NAME | --organization ORG) --from-context CONTEXT --to-context CONTEXT",
		Short: "Copy a project, or a whole organization, to another server, and compare the two",
		Long: "Copy a project, or a whole organization with its bindings, from one kubeconfig context to another, and compare the two.\n" +
			"The source may be Milo. It is not changed. This can be run again if it is interrupted.",
		Args: cobra.MaximumNArgs(1),
	}
	f := newFilling(command)
	f.WithMembers = true
	f.addFlags()
	selection := cli.AddSelectionFlags(command)
	command.Flags().StringVar(&fromContext, "from-context", "", "The kubeconfig context of the source. The default is the current one.")
	command.Flags().StringVar(&toContext, "to-context", "", "The kubeconfig context of the target. The default is the current one.")
	command.Flags().StringVar(&toName, "to-name", "", "Another name for the project.")
	command.Flags().StringVar(&toOrganization, "to-organization", "", "Another organization for the project.")
	command.Flags().StringToStringVar(&renames, "rename", nil, "Other names for some of an organization's projects, as OLD=NEW.")
	command.MarkFlagsOneRequired("from-context", "to-context", "to-name")
	command.RunE = func(command *cobra.Command, args []string) error {
		if len(args) == 0 && (p.organization == "" || toName+toOrganization != "") || len(args) == 1 && len(renames) > 0 || *p.flags.Namespace != "" {
			return fmt.Errorf("usage: %s", command.UseLine())
		}
		if fromContext != "" && toContext != "" && fromContext != toContext {
			if err := refuseFlags(command, "each context has its own server and user", connectionFlags...); err != nil {
				return err
			}
		}
		c := copying{selection: *selection, isMove: fromContext != toContext, isTargetChosen: toOrganization != ""}
		if c.isMove {
			f.Creator = transfer.MoveCreator
		}
		var errs [2]error
		c.source, errs[0] = p.platformOf(fromContext)
		f.to, errs[1] = p.platformOf(toContext)
		err := errors.Join(errs[:]...)
		switch {
		case err != nil:
		case len(args) == 0:
			err = c.copyOrganization(*f, p.organization, renames)
		default:
			err = c.copyOne(*f, args[0], p.organization, cmp.Or(toName, args[0]), toOrganization)
		}
		if err == nil && c.isMove && !f.dryRun {
			return say(command, "Point clients at the new server, give them new tokens, and restart them: one that only reconnects may keep a stale cache.")
		}
		return err
	}
	return command
}

// connectionFlags are those of kubectl's that name a server or a user.
var connectionFlags = []string{
	"context", "cluster", "server", "certificate-authority", "insecure-skip-tls-verify", "tls-server-name", "user", "token", "client-certificate", "client-key",
}

// platformOf uses another of the kubeconfig's contexts, with the flags that do not name a server or a user.
func (p *plugin) platformOf(context string) (transfer.Client, error) {
	if context == "" {
		err := p.connect()
		return p.transfers, err
	}
	other := plugin{flags: genericclioptions.NewConfigFlags(true)}
	other.flags.Context, other.flags.KubeConfig, other.flags.Timeout = &context, p.flags.KubeConfig, p.flags.Timeout
	other.flags.Impersonate, other.flags.ImpersonateGroup, other.flags.DisableCompression = p.flags.Impersonate, p.flags.ImpersonateGroup, p.flags.DisableCompression
	other.flags.ImpersonateUID, other.flags.ImpersonateUserExtra = p.flags.ImpersonateUID, p.flags.ImpersonateUserExtra
	return other.platformOf("")
}

func (c copying) copyOne(f filling, name, organization, toName, toOrganization string) error {
	ctx, ask := f.command.Context(), c.source
	if organization := cmp.Or(organization, c.source.In(scope.ForProject(name)).Organization(ctx)); organization != "" {
		ask = c.source.In(scope.ForOrganization(organization))
	}
	project, err := ask.Projects.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return withOrganizationHint(err, ask.Scope)
	}
	owner := scope.ForOrganization(project.Spec.OwnerRef.Name)
	switch {
	case toOrganization == "" && c.isMove:
		grants, err := snapshotOf(f.command, c.source.In(owner), transfer.Selection{})
		// Somebody who may not read the bindings has a role in the target, and so knows whose it is.
		if errors.As(err, &transfer.Problems{}) {
			break
		}
		if err != nil {
			return err
		}
		defer grants.Close()
		if err := checkNoStrangers(ctx, grants, f.to.In(owner)); err != nil && !apierrors.IsForbidden(err) {
			return fmt.Errorf("%w, or add --to-organization", err)
		}
	case toOrganization != "" && toOrganization != owner.Name && f.WithMembers:
		warn(f.command, "The project's members keep their roles in the organization %s. To leave them out, add --with-members=false.", toOrganization)
	}
	return c.copyProject(f, project, toName, cmp.Or(toOrganization, owner.Name), "--to-name "+plainName(toName))
}

var errSameTenant = errors.New("the source and the target are one and the same: give --from-context and --to-context, or --to-name")

// plainName suggests a name for a project of Milo's that has dots in its own.
func plainName(name string) string { return strings.ReplaceAll(name, ".", "-") }

// copyProject takes the flag that would give the project another name.
func (c copying) copyProject(f filling, project *resourcemanager.Project, name, organization, toRename string) error {
	if err := scope.ForProject(name).Validate(); err != nil {
		return fmt.Errorf("%w\nGive it another name, as with %s", err, toRename)
	}
	f = f.into(name, organization, transfer.OriginOfProject(project))
	if err := f.checkOrganization(organization); err != nil {
		return err
	}
	if exists, _ := f.to.Exists(f.command.Context()); exists { // The import reports any failure.
		if f.to.Whose(f.command.Context()).ProjectUID == project.UID {
			return errSameTenant
		}
		if c.isMove {
			f.warnOfLostLabels(transfer.OriginOfProject(project))
		}
	}
	if c.isMove && len(project.Status.Suspensions) == 0 {
		f.warn(fmt.Sprintf("Project %s is not suspended at the source, so what is written there later will be lost: suspend it, or stop its clients. "+
			"Milo can suspend only with its feature gate ProjectSuspension", project.Name))
	}
	return c.copyTenant(f, c.source.In(scope.ForProject(project.Name)))
}

func (c copying) copyTenant(f filling, from transfer.Client) error {
	snapshot, err := snapshotOf(f.command, from, c.selection)
	if err != nil {
		return err
	}
	if c.isMove && !c.isTargetChosen && f.to.Scope.IsProject() {
		if err := checkNoStrangers(f.command.Context(), snapshot, f.to); err != nil && !apierrors.IsForbidden(err) {
			return errors.Join(fmt.Errorf("%w, or copy it by name with --to-organization", err), snapshot.Close())
		}
	} else {
		f.warnOfStrangers(snapshot)
	}
	summary, err := f.run(snapshot)
	switch err := errors.Join(err, snapshot.Close()); {
	case err != nil, f.isTrial:
		return err
	case f.dryRun:
		return say(f.command, "Nothing stands in the way. %s would have %s.", f.to.Scope, summary)
	}
	// The source is read again, since a suspension lets deletes through.
	snapshot, err = snapshotOf(f.command, from, c.selection)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	count, err := transfer.Compare(f.command.Context(), snapshot, f.to, c.selection, f.ImportOptions)
	if errors.As(err, &transfer.Problems{}) {
		return fmt.Errorf("%w\nStop writes to the source, delete what is only in the target, and run this again with --overwrite", err)
	}
	if err != nil {
		return err
	}
	apart := slices.Clone(snapshot.Excluded)
	if !f.WithMembers {
		apart = append(apart, "members")
	}
	if len(apart) > 0 {
		return say(f.command, "Copied %s: %s. Apart from %s, both sides have the same %d objects.", from.Scope, summary, strings.Join(apart, ", "), count)
	}
	return say(f.command, "Copied %s: %s. Both sides have the same %d objects.", from.Scope, summary, count)
}

func (c copying) copyOrganization(f filling, name string, renames map[string]string) error {
	ctx, from := f.command.Context(), c.source.In(scope.ForOrganization(name))
	f.to = f.to.In(from.Scope)
	all, err := liveProjectsOf(f.command, from)
	if err != nil {
		return err
	}
	byName, newNames := map[string]*resourcemanager.Project{}, sets.New[string]()
	for i := range all {
		byName[all[i].Name] = &all[i]
		newNames.Insert(cmp.Or(renames[all[i].Name], all[i].Name))
	}
	if unknown := sets.KeySet(renames).Difference(sets.KeySet(byName)); len(unknown) > 0 {
		return fmt.Errorf("--rename: %s has no project %s", from.Scope, strings.Join(sets.List(unknown), ", "))
	}
	if len(newNames) < len(all) {
		return errors.New("--rename would give two projects one name")
	}
	c.selection, err = transfer.SelectionForAll(ctx, from, all, c.selection)
	if err != nil {
		return err
	}
	grants, err := snapshotOf(f.command, from, c.selection)
	if err != nil {
		return err
	}
	defer grants.Close()
	if err := checkNoStrangers(ctx, grants, f.to); err != nil {
		return err
	}
	grants.Origin, err = from.Origin(ctx)
	switch exists, _ := f.to.Exists(ctx); { // fillOrganization reports any failure.
	case !exists && err != nil:
		return err
	case exists && grants.OrganizationUID != "" && grants.OrganizationUID == f.to.Whose(ctx).OrganizationUID:
		return errSameTenant
	case exists:
		f.warnOfLostLabels(grants.Origin)
	}
	f.warnOfRenamedAccounts(grants, renames)
	copyProject := func(f filling, old string) error {
		return c.copyProject(f, byName[old], cmp.Or(renames[old], old), name, fmt.Sprintf("--rename %s=%s", old, plainName(old)))
	}
	return f.fillOrganization(grants, slices.Sorted(maps.Keys(byName)), copyProject, func(f filling) error { return c.copyTenant(f, from) })
}

// warnOfRenamedAccounts is for an organization's bindings, which name a project's service accounts by that project's name.
func (f filling) warnOfRenamedAccounts(grants *transfer.Snapshot, renames map[string]string) {
	subjects, _ := grants.Subjects() // The import reports any failure.
	for _, subject := range sets.List(subjects) {
		for old, name := range renames {
			if strings.Contains(subject, ":"+old+"/") {
				f.warn(fmt.Sprintf("the organization gives a role to %s, whose project will be called %s: change that binding afterwards", subject, name))
			}
		}
	}
}

package projectcmd

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenantplane/tenantplane/internal/transfer"
	"github.com/tenantplane/tenantplane/internal/transfer/archive"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// importing fills tenants from one archive.
type importing struct {
	archive *archive.Archive
	// named is the organization that --organization names, and current the one that a new project goes into.
	named, current string
}

func (p *plugin) newImport() *cobra.Command {
	var file, from string
	command := &cobra.Command{
		Use: "import [NAME] --file FILE [--organization ORG]", Short: "Fill a new or an existing project, or a whole organization, from an archive",
		Long: "Fill a new or an existing project from an archive. With no NAME, fill ORG and all its projects from an organization's archive.\n" +
			"It checks first, ends by comparing what is stored with the archive, and can be run again. --namespace and --kind import a part of a project.",
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: p.completeProjects,
	}
	f := newFilling(command)
	f.addFlags()
	command.Flags().StringVarP(&file, "file", "f", "", "An archive from export.")
	command.Flags().StringVar(&from, "from", "", "The project to take from an organization's archive. The default is NAME.")
	command.Flags().StringSliceVar(&f.Kinds, "kind", nil, "Import only these kinds, such as secrets or widgets.example.com.")
	cobra.CheckErr(command.MarkFlagRequired("file"))
	command.RunE = func(command *cobra.Command, args []string) error {
		opened, err := archive.Open(file)
		if err != nil {
			return err
		}
		defer opened.Close()
		f.to, f.mayLackLimits, f.Namespaces = p.transfers, true, strings.FieldsFunc(*p.flags.Namespace, func(r rune) bool { return r == ',' })
		i := importing{archive: opened, named: p.organization, current: p.parent().Scope.Name}
		isOrganizations := opened.Project == "" && opened.Organization != ""
		switch {
		case len(args) == 0 && (!isOrganizations || p.organization == ""):
			return fmt.Errorf("name the project to fill or, for an organization's archive, add --organization; usage: %s", command.UseLine())
		case len(args) == 0:
			return i.importOrganization(*f)
		case isOrganizations && !slices.Contains(opened.Projects, cmp.Or(from, args[0])):
			return fmt.Errorf("the archive has no project %s: add --from, with one of %v", cmp.Or(from, args[0]), opened.Projects)
		case isOrganizations:
			return i.importProject(*f, cmp.Or(from, args[0]), args[0])
		case from != "" && from != opened.Project:
			return fmt.Errorf("the archive holds only the project %s", opened.Project)
		default:
			return i.importProject(*f, "", args[0])
		}
	}
	return command
}

// importProject takes the project's name in the archive, which is empty in a project's own.
func (i importing) importProject(f filling, source, name string) error {
	snapshot, err := i.archive.Read(source, f.Progress)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	f = f.into(name, i.current, snapshot.Origin)
	if err := f.checkOrganization(i.current); err != nil {
		return err
	}
	if err := i.checkWhose(f, snapshot.Origin); err != nil {
		return err
	}
	if snapshot.IsOfAnotherOrganization(f.to.Whose(f.command.Context())) {
		f.warnOfStrangers(snapshot)
	}
	return f.importSnapshot(snapshot)
}

// checkWhose keeps one customer's archive out of another's project, which may have the same name.
func (i importing) checkWhose(f filling, origin transfer.Origin) error {
	ctx := f.command.Context()
	exists, err := f.to.Exists(ctx)
	if err != nil || !exists && i.current == "" {
		return err
	}
	place := f.to
	if !exists {
		place = f.to.In(scope.ForOrganization(i.current))
	}
	target := place.Whose(ctx)
	isAnother, whose := origin.IsOfAnotherOrganization(target), "the organization "+origin.Organization
	if origin.Organization == target.Organization {
		whose = "an earlier organization of that name, or one on another server"
	}
	switch {
	case origin.Organization == "":
		f.warn(fmt.Sprintf("the archive does not say whose it is, and is going to the organization %s", target.Organization))
	case isAnother && i.named == "":
		return fmt.Errorf("%s is in the organization %s, and the archive is from %s: if it should go there all the same, add --organization %[2]s",
			f.to.Scope, target.Organization, whose)
	case isAnother && origin.Organization == target.Organization:
		f.warn(fmt.Sprintf("the archive is for an organization %s too, but is from %s", target.Organization, whose))
	}
	if exists && origin.Project == f.to.Scope.Name && origin.ProjectUID != target.ProjectUID {
		f.warnOfLostLabels(origin)
	}
	return nil
}

// warnOfLostLabels is for a tenant that exists, whose own object neither an import nor a copy changes.
func (f filling) warnOfLostLabels(origin transfer.Origin) {
	now, err := f.to.Origin(f.command.Context())
	had, has := labels.Merge(origin.Labels, origin.Annotations), labels.Merge(now.Labels, now.Annotations)
	for _, key := range slices.Sorted(maps.Keys(had)) {
		if err == nil && has[key] != had[key] && key != corev1.LastAppliedConfigAnnotation {
			f.warn(fmt.Sprintf("%s exists, and lacks %s=%s, which it had: set that with kubectl", f.to.Scope, key, had[key]))
		}
	}
}

func (f filling) importSnapshot(snapshot *transfer.Snapshot) error {
	switch summary, err := f.run(snapshot); {
	case err != nil, f.isTrial:
		return err
	case f.dryRun:
		return say(f.command, "Nothing stands in the way. %s would have %s.", f.to.Scope, summary)
	default:
		return say(f.command, "Imported into %s: %s.", f.to.Scope, summary)
	}
}

func (i importing) importOrganization(f filling) error {
	if err := refuseFlags(f.command, "name the project that it is for", "namespace", "kind", "from"); err != nil {
		return err
	}
	ctx := f.command.Context()
	grants, err := i.archive.Read("", f.Progress)
	if err != nil {
		return err
	}
	defer grants.Close()
	f.to = f.to.In(scope.ForOrganization(i.named))
	// Naming it proves nothing here: the name is the archive's own, and may have passed to another customer.
	if grants.Organization == i.named && grants.IsOfAnotherOrganization(f.to.Whose(ctx)) {
		if err := checkNoStrangers(ctx, grants, f.to); err != nil {
			return fmt.Errorf("%w, or import each project by name", err)
		}
	}
	fillProject := func(f filling, name string) error { return i.importProject(f, name, name) }
	return f.fillOrganization(grants, i.archive.Projects, fillProject, func(f filling) error { return f.importSnapshot(grants) })
}

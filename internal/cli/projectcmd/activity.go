package projectcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aymanbagabas/go-udiff"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/history/words"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/transfer"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const activityPage, followEvery = 500, time.Second

// activityView is one run of `kubectl project activity`.
type activityView struct {
	command *cobra.Command
	in      *clients.Set
	output  listOutput

	project, since, actor, kind, name, namespace string
	limit                                        int
	follows, showsDiffs                          bool
}

func (p *plugin) newActivity() *cobra.Command {
	v := &activityView{}
	v.command = &cobra.Command{
		Use: "activity [NAME | --organization ORG]", Short: "Show who changed what, and who at the vendor read Secrets",
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: p.completeProjects,
		RunE: func(_ *cobra.Command, args []string) (err error) {
			switch {
			case len(args) == 1 && (v.project != "" || args[0] == ""):
				return errors.New("name one project")
			case v.showsDiffs && *v.output.OutputFormat != "":
				return errors.New("--diff cannot be used with --output")
			case v.limit < 0:
				return errors.New("--limit must be zero or more")
			}
			v.namespace = *p.flags.Namespace
			v.in, err = p.tenant(v.project + strings.Join(args, ""))
			if err != nil {
				return err
			}
			return v.show(v.command.Context())
		},
	}
	v.output = addListOutput(v.command)
	p.addProjectFlag(v.command, &v.project)
	flags := v.command.Flags()
	flags.StringVar(&v.since, "since", "", "Only what happened since a time in RFC 3339, or within an age such as 20m or 2d.")
	flags.StringVar(&v.actor, "actor", "", "Only what this user did.")
	flags.StringVar(&v.kind, "kind", "", "Only objects of this kind.")
	flags.StringVar(&v.name, "name", "", "Only objects of this name.")
	flags.IntVar(&v.limit, "limit", 100, "How many of the latest entries to show, or 0 for all.")
	flags.BoolVarP(&v.follows, "follow", "f", false, "Go on showing new entries.")
	flags.BoolVar(&v.showsDiffs, "diff", false, "Show each change, if you may read its kind. A Secret's values are never shown.")
	return v.command
}

func (v *activityView) selector() fields.Set {
	all := fields.Set{"since": v.since, "actor": v.actor, "target.resource": v.kind, "target.name": v.name, "target.namespace": v.namespace}
	maps.DeleteFunc(all, func(_, value string) bool { return value == "" })
	return all
}

// latest returns up to limit entries, or with zero all of them, the oldest first.
func (v *activityView) latest(ctx context.Context, selector fields.Set, limit int) (entries []tenantplane.Activity, hasMore bool, _ error) {
	options := metav1.ListOptions{FieldSelector: fields.SelectorFromSet(selector).String(), Limit: activityPage}
	for hasMore = true; hasMore && (limit == 0 || len(entries) < limit); hasMore = options.Continue != "" {
		if limit > 0 {
			options.Limit = int64(min(limit-len(entries), activityPage))
		}
		page, err := v.in.Activities.List(ctx, options)
		if err != nil {
			return nil, false, err
		}
		entries, options.Continue = append(entries, page.Items...), page.Continue
	}
	slices.Reverse(entries)
	return entries, hasMore, nil
}

// next returns the selected entries that come after an ID, and the ID to go on from.
func (v *activityView) next(ctx context.Context, after string, limit int) (entries []tenantplane.Activity, last string, hasMore bool, _ error) {
	selector := v.selector()
	if after != "" {
		selector["after"] = after
	}
	var newest []tenantplane.Activity
	var err error
	if v.follows {
		// So that a selector which finds nothing does not search the same entries every time.
		newest, _, err = v.latest(ctx, nil, 1)
	}
	if err == nil {
		entries, hasMore, err = v.latest(ctx, selector, limit)
	}
	if err != nil {
		return nil, after, false, err
	}
	last = after
	for _, entry := range slices.Concat(newest, entries) {
		last = max(last, entry.Name) // IDs have one length, and sort as text.
	}
	return entries, last, hasMore, nil
}

func (v *activityView) show(ctx context.Context) error {
	entries, last, hasMore, err := v.next(ctx, "", v.limit)
	if err != nil {
		return err
	}
	if hasMore {
		v.command.PrintErrf("These are the latest %d. For earlier ones, give --limit.\n", len(entries))
	}
	for isFirst := true; ; isFirst = false {
		if err := v.print(ctx, entries, isFirst); err != nil || !v.follows {
			return err
		}
		time.Sleep(followEvery)
		entries, last, _, err = v.next(ctx, last, 0)
		if err != nil && !mayPass(err) {
			return err
		}
		if err != nil {
			warn(v.command, "%v", err)
		}
	}
}

// mayPass is true of a server that is restarting or busy.
func mayPass(err error) bool {
	var status apierrors.APIStatus
	return !errors.As(err, &status) || apierrors.IsServiceUnavailable(err) || apierrors.IsTooManyRequests(err) || apierrors.IsTimeout(err)
}

func (v *activityView) print(ctx context.Context, entries []tenantplane.Activity, isFirst bool) error {
	table := cli.Table{Header: v.inScope(append([]string{"ID"}, words.ActivityColumns...)), Empty: fmt.Sprintf("No such activity in %s.", v.in.Scope)}
	for i, column := range table.Header {
		table.Header[i] = strings.ToUpper(column)
	}
	for i := range entries {
		table.Add(v.inScope(append([]string{entries[i].Name}, words.ActivityCells(&entries[i])...))...)
	}
	switch {
	case len(entries) == 0 && !isFirst:
		return nil
	case v.follows && *v.output.OutputFormat != "":
		return v.printEach(entries)
	case v.showsDiffs && len(entries) > 0:
		for i, row := range table.Rows {
			if err := sayLines(v.command, append([]string{strings.TrimSpace(strings.Join(row, "  "))}, v.diffOf(ctx, &entries[i])...)); err != nil {
				return err
			}
		}
		return nil
	case !isFirst:
		table.Header = nil
	}
	return v.output.print(v.command, &tenantplane.ActivityList{Items: append([]tenantplane.Activity{}, entries...)}, table)
}

// inScope drops a row's project, in a project.
func (v *activityView) inScope(row []string) []string {
	if !v.in.Scope.IsProject() {
		return row
	}
	at := 1 + slices.Index(words.ActivityColumns, "Project")
	return slices.Delete(row, at, at+1)
}

func (v *activityView) printEach(entries []tenantplane.Activity) error {
	printer, err := v.output.ToPrinter()
	for i := 0; err == nil && i < len(entries); i++ {
		err = printer.PrintObj(&entries[i], v.command.OutOrStdout())
	}
	return err
}

// diffOf says in a line why there is none, so that one entry does not hide the rest.
func (v *activityView) diffOf(ctx context.Context, entry *tenantplane.Activity) []string {
	if entry.Refused || entry.Summary || entry.Target.Subresource == "token" || !slices.Contains([]string{"create", "update", "delete", "remove"}, entry.Verb) {
		return nil
	}
	in := v.in
	if entry.Target.Resource == kinds.Projects.String() && in.Scope.IsProject() {
		in = in.In(scope.ForOrganization(transfer.Client{Set: in}.Organization(ctx)))
	} else if entry.Target.Resource != kinds.Projects.String() && entry.Project != "" {
		in = in.In(scope.ForProject(entry.Project))
	}
	var difference tenantplane.Difference
	err := in.Activities.GetClient().Get().Resource(kinds.Activities.Resource).Name(entry.Name).SubResource("diff").Do(ctx).Into(&difference)
	before, beforeErr := asYAML(difference.Before)
	after, afterErr := asYAML(difference.After)
	if err := cmp.Or(err, beforeErr, afterErr); err != nil {
		return []string{"  (not shown: " + err.Error() + ")"}
	}
	var lines []string
	if difference.OnlyLast {
		lines = append(lines, "  (only the last of these changes)")
	}
	const header = 2 // The two lines that name the files.
	for i, line := range slices.Collect(strings.Lines(udiff.Unified("before", "after", before, after))) {
		if i >= header {
			lines = append(lines, "  "+strings.TrimSuffix(line, "\n"))
		}
	}
	return lines
}

func asYAML(object *runtime.RawExtension) (string, error) {
	if object == nil {
		return "", nil
	}
	text, err := yaml.JSONToYAML(object.Raw)
	return string(text), err
}

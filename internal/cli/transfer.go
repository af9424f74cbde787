package cli

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/kube/printable"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/transfer"
)

// lineEvery is how often a task says how far it has come, where there is no terminal.
const lineEvery = 5 * time.Second

// ProgressOn shows a bar if the command's standard error is a terminal, and plain lines if not.
func ProgressOn(command *cobra.Command) transfer.Progress {
	return func(task string, steps int) (step, end func()) {
		if file, ok := command.ErrOrStderr().(*os.File); ok && term.IsTerminal(int(file.Fd())) {
			bar := progressbar.NewOptions(cmp.Or(steps, -1), progressbar.OptionSetWriter(file), progressbar.OptionSetDescription(task),
				progressbar.OptionShowCount(), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
			return func() { _ = bar.Add(1) }, func() { _ = bar.Finish() } // It is only a display.
		}
		command.PrintErrf("%s...\n", task)
		var done atomic.Int64
		sometimes := rate.Sometimes{Interval: lineEvery}
		sometimes.Do(func() {})
		return func() {
			count := done.Add(1)
			sometimes.Do(func() { command.PrintErrf("%s: %d of %d\n", task, count, max(int64(steps), count)) })
		}, func() {}
	}
}

// AddSelectionFlags adds the flags that choose what an export leaves out.
func AddSelectionFlags(command *cobra.Command) *transfer.Selection {
	selection := &transfer.Selection{}
	command.Flags().StringSliceVar(&selection.Exclude, "exclude", nil, "Kinds to leave out, such as secrets or widgets.example.com.")
	command.Flags().BoolVar(&selection.WithEvents, "events", false, "Include Events.")
	return selection
}

// SayExported ends a command that has written an archive. It takes the manifest of a project, or those of an organization and its projects.
func SayExported(command *cobra.Command, file string, manifests ...transfer.Manifest) error {
	objects, notes := 0, sets.New[string]()
	for _, m := range manifests {
		objects += m.Count()
		notes.Insert(m.Notes...)
	}
	Warn(command, sets.List(notes)...)
	what, whose := "Project "+manifests[0].Project, "the project's"
	if manifests[0].Project == "" {
		what, whose = fmt.Sprintf("Organization %s and its %d projects", manifests[0].Organization, len(manifests)-1), "their"
	}
	advice := "It holds " + whose + " Secrets, so only you can read it: keep it private."
	if slices.Contains(manifests[0].Excluded, kinds.Secrets.Resource) {
		advice = "It holds no Secrets."
	}
	_, err := fmt.Fprintf(command.OutOrStdout(), "Exported %d objects of %s to %s. %s\n", objects, what, file, advice)
	return err
}

// Warn prints each note on a line of standard error.
func Warn(command *cobra.Command, notes ...string) {
	for _, note := range notes {
		command.PrintErrf("Warning: %s.\n", printable.Line(note))
	}
}

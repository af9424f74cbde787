package promises_test

import (
	"sync"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/sets"
	utilfeature "k8s.io/apiserver/pkg/util/feature"

	"github.com/tenantplane/tenantplane/internal/cli/projectcmd"
	"github.com/tenantplane/tenantplane/pkg/server"
)

// These tests read the commands themselves, because --help leaves out a deprecated flag that still works.

// apiserver is made once, as making it declares the process's feature gates.
var apiserver = sync.OnceValue(server.NewCommand)

// allCommands returns both programs and their subcommands, by the words that a user types.
func allCommands() map[string]*cobra.Command {
	found := map[string]*cobra.Command{}
	var add func(typed string, command *cobra.Command)
	add = func(typed string, command *cobra.Command) {
		found[typed] = command
		for _, sub := range command.Commands() {
			for _, name := range append([]string{sub.Name()}, sub.Aliases...) {
				add(typed+" "+name, sub)
			}
		}
	}
	for _, program := range []*cobra.Command{apiserver(), projectcmd.New([]string{"kubectl-project"})} {
		// Cobra adds these only when a program runs.
		program.InitDefaultHelpCmd()
		program.InitDefaultCompletionCmd()
		program.InitDefaultVersionFlag()
		add(program.Name(), program)
	}
	return found
}

func TestNoSubcommandIsGone(t *testing.T) {
	checkOrRecord(t, "commands.txt", sets.KeySet(allCommands()))
}

func TestNoFlagIsGone(t *testing.T) {
	offered := sets.New[string]()
	for typed, command := range allCommands() {
		add := func(flag *pflag.Flag) {
			offered.Insert(typed + " --" + flag.Name)
			if flag.Shorthand != "" {
				offered.Insert(typed + " -" + flag.Shorthand)
			}
		}
		command.LocalFlags().VisitAll(add)
		command.InheritedFlags().VisitAll(add)
	}
	checkOrRecord(t, "flags.txt", offered)
}

func TestNoFeatureGateIsGone(t *testing.T) {
	apiserver()
	offered := sets.New[string]()
	for gate := range utilfeature.DefaultMutableFeatureGate.GetAll() {
		offered.Insert(string(gate))
	}
	checkOrRecord(t, "gates.txt", offered)
}

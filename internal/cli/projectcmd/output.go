package projectcmd

import (
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
)

// listOutput prints a list as a table, unless -o asks for something else.
type listOutput struct{ *genericclioptions.PrintFlags }

func addListOutput(command *cobra.Command) listOutput {
	output := genericclioptions.NewPrintFlags("").WithTypeSetter(clients.Scheme)
	output.AddFlags(command)
	return listOutput{PrintFlags: output}
}

func (o listOutput) print(command *cobra.Command, list runtime.Object, table cli.Table) error {
	if *o.OutputFormat == "" && !o.isTemplate() {
		if len(table.Rows) == 0 {
			command.PrintErrln(table.Empty)
			return nil
		}
		return table.Print(command.OutOrStdout())
	}
	printer, err := o.ToPrinter()
	if err != nil {
		return err
	}
	if *o.OutputFormat != "name" || !meta.IsListType(list) {
		return printer.PrintObj(list, command.OutOrStdout())
	}
	return meta.EachListItem(list, func(item runtime.Object) error { return printer.PrintObj(item, command.OutOrStdout()) })
}

func (o listOutput) isCSV() bool { return *o.OutputFormat == "csv" }

// isTemplate is true for --template with no -o, which kubectl takes for a Go template.
func (o listOutput) isTemplate() bool { return *o.TemplatePrinterFlags.TemplateArgument != "" }

func ageOf(object metav1.Object) string {
	return duration.HumanDuration(time.Since(object.GetCreationTimestamp().Time))
}

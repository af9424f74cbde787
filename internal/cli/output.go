package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/tenantplane/tenantplane/internal/kube/printable"
)

// Output is the value of --output, for a command that prints a table or JSON.
type Output string

// AddOutputFlag adds --output.
func AddOutputFlag(flags *pflag.FlagSet) *Output {
	output := Output("table")
	flags.VarP(&output, "output", "o", "How to print the result.")
	return &output
}

func (o *Output) String() string { return string(*o) }

// Type names the flag's value in help text.
func (*Output) Type() string { return "table|json" }

// Set refuses any other format.
func (o *Output) Set(format string) error {
	if format != "table" && format != "json" {
		return errors.New("it must be table or json")
	}
	*o = Output(format)
	return nil
}

// IsJSON is false for a table.
func (o *Output) IsJSON() bool { return *o == "json" }

// Table is a result for people. With no rows, they are told Empty instead.
type Table struct {
	Header []string
	Rows   [][]string
	Empty  string
}

// Add appends a row.
func (t *Table) Add(cells ...string) { t.Rows = append(t.Rows, cells) }

// Print writes either value, as JSON, or the table.
func (o *Output) Print(out io.Writer, value any, t Table) error {
	if o.IsJSON() {
		return PrintJSON(out, value)
	}
	return t.Print(out)
}

// Print aligns the rows under the header.
func (t Table) Print(out io.Writer) error {
	if len(t.Rows) == 0 {
		_, err := fmt.Fprintln(out, t.Empty)
		return err
	}
	table := printers.GetNewTabWriter(out)
	for _, row := range append([][]string{t.Header}, t.Rows...) {
		if row == nil {
			continue // These rows go on from an earlier table.
		}
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = printable.Line(cell)
		}
		if _, err := fmt.Fprintln(table, strings.Join(cells, "\t")); err != nil {
			return err
		}
	}
	return table.Flush()
}

// PrintJSON writes value indented.
func PrintJSON(out io.Writer, value any) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// Package cli holds what the two programs' commands share.
package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/printers"
)

// ExitError ends the program with a code. It prints nothing if Err is nil.
type ExitError struct {
	Code int
	Err  error
}

func (e ExitError) Error() string {
	if e.Err == nil {
		return fmt.Sprintf("exit status %d", e.Code)
	}
	return e.Err.Error()
}

func (e ExitError) Unwrap() error { return e.Err }

// ExitCode lets a program that imports a command read the code.
func (e ExitError) ExitCode() int { return e.Code }

// Run executes a command, reports its error on standard error, and returns the exit code.
func Run(command *cobra.Command) int {
	command.SilenceErrors, command.SilenceUsage = true, true
	err := command.Execute()
	if err == nil {
		return 0
	}
	exit := ExitError{Code: 1, Err: err}
	errors.As(err, &exit)
	if exit.Err != nil {
		command.PrintErrln("error:", exit.Err)
	}
	return exit.Code
}

// PrintTable aligns rows under a header.
func PrintTable(out io.Writer, header []string, rows [][]string) error {
	table := printers.GetNewTabWriter(out)
	for _, row := range append([][]string{header}, rows...) {
		if _, err := fmt.Fprintln(table, strings.Join(row, "\t")); err != nil {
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

// Package cli holds what the two programs' commands share.
package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/kube/printable"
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
		command.PrintErrln("error:", messageOf(exit.Err))
	}
	return exit.Code
}

// messageOf keeps the program's own line breaks. A server's message may hold a tenant's, which are escaped like the rest.
func messageOf(err error) string {
	if invalid, ok := errors.AsType[clients.InvalidScopeError](err); ok {
		return invalid.Error() // Without the URL of a request that was never sent.
	}
	message := err.Error()
	for _, fromServer := range serverMessagesIn(err) {
		message = strings.ReplaceAll(message, fromServer, printable.Line(fromServer))
	}
	lines := strings.Split(message, "\n")
	for i, line := range lines {
		lines[i] = printable.Line(line)
	}
	return strings.Join(lines, "\n")
}

//nolint:errorlint // It visits each error of the tree.
func serverMessagesIn(err error) (messages []string) {
	switch e := err.(type) {
	case apierrors.APIStatus:
		return []string{e.Status().Message}
	case interface{ Unwrap() error }:
		return serverMessagesIn(e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, joined := range e.Unwrap() {
			messages = append(messages, serverMessagesIn(joined)...)
		}
	}
	return messages
}

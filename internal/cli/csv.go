package cli

import (
	"encoding/csv"
	"io"
	"regexp"

	"github.com/tenantplane/tenantplane/internal/kube/printable"
)

// notKeptAsText matches what a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
var notKeptAsText = regexp.MustCompile(`(?i)^\s*[=+\-@]|^[\d.,:/ -]+(e[+-]?\d+|[ap]m?)?$|^(true|false)$|` +
	`^[\d -]*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?([\d -]*\d)$|` +
	`^\d[\d -]*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*$`)

// TextCell returns text as a cell of a CSV file. Where a spreadsheet would take it for something else, it starts with an apostrophe.
func TextCell(text string) string {
	text = printable.Line(text)
	if notKeptAsText.MatchString(text) {
		return "'" + text
	}
	return text
}

// PrintCSV writes the header even if there are no rows. Cells of text must have been through TextCell.
func (t Table) PrintCSV(out io.Writer) error {
	return csv.NewWriter(out).WriteAll(append([][]string{t.Header}, t.Rows...))
}

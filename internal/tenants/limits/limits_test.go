package limits

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

func TestAPlanHasAFieldForEachRowAndNoOther(t *testing.T) {
	inTable := sets.New("objects") // It is Objects, by kind.
	for _, limit := range All {
		inTable.Insert(limit.PlanField)
	}
	assert.Equal(t, sets.List(inTable.Delete("")), slices.Sorted(maps.Keys(planFields)))
}

func TestEachRowReadsItsOwnFieldOfAPlan(t *testing.T) {
	for _, limit := range All {
		if limit.PlanField == "" {
			continue
		}
		var plan tenantplane.Plan
		require.NoError(t, json.Unmarshal(fmt.Appendf(nil, `{"spec": {"limits": {%q: 7}}}`, limit.PlanField), &plan))
		for _, other := range All {
			assert.Equal(t, other == limit, other.In(&plan) != nil, "%s and %s", limit.Flag, other.Flag)
		}
		assert.EqualValues(t, 7, limit.In(&plan).Value())
	}
}

func TestParse(t *testing.T) {
	for _, test := range []struct {
		limit   *Limit
		text    string
		want    int64
		refusal string
	}{
		{limit: Bytes, text: "1Gi", want: 1 << 30},
		{limit: Bytes, text: "0", want: 0},
		{limit: Bytes, text: "100Ei", want: Unlimited},
		{limit: Bytes, text: "10MB", refusal: "must be a quantity"},
		{limit: Bytes, text: "-1", refusal: "must be a quantity"},
		{limit: Watches, text: "0", refusal: "more than zero"},
	} {
		got, err := test.limit.Parse(test.text)
		if test.refusal != "" {
			require.ErrorContains(t, err, test.refusal, test.text)
			continue
		}
		require.NoError(t, err)
		assert.Equal(t, test.want, got, test.text)
	}
}

func TestFlags(t *testing.T) {
	for flag, refusal := range map[string]string{
		"--max-watches-per-project=0":  "",
		"--max-watches-per-project=-1": "zero or more",
		"--max-project-bytes=0":        "more than zero",
		"--max-project-bytes=256m":     "whole number",
	} {
		defaults, flags := NewDefaults(), pflag.NewFlagSet("", pflag.ContinueOnError)
		defaults.AddFlags(flags)
		require.NoError(t, flags.Parse([]string{flag}))
		if refusal != "" {
			require.ErrorContains(t, defaults.Validate(), refusal, flag)
			continue
		}
		require.NoError(t, defaults.Validate())
		assert.EqualValues(t, Unlimited, defaults.Of(Watches))
	}
}

var update = flag.Bool("update", false, "Rewrite the manual's tables of limits.")

func markdownOf(table Table) string {
	text := "| Limit | Default | Flag | Annotation, after `tenantplane.io/` | In a Plan |\n|---|---|---|---|---|\n"
	for _, limit := range All {
		if limit.Table != table {
			continue
		}
		value, on, inPlan := humanize.Comma(limit.Default), "", ""
		if limit.IsBytes {
			value = NewDefaults()[limit].String()
		}
		if limit.OnOrganization {
			on = ", on the Organization"
		}
		if limit.PlanField != "" {
			inPlan = "`" + limit.PlanField + "`"
		}
		text += fmt.Sprintf("| %s | %s | `--%s` | `%s`%s | %s |\n", limit.Of, cmp.Or(limit.DefaultIs, value), limit.Flag, limit.Name, on, inPlan)
	}
	return text
}

func TestTheManualsTables(t *testing.T) {
	written := regexp.MustCompile(`\| Limit \| Default \| Flag \|.*\n(\|.*\n)+`)
	for name, tables := range map[string][]Table{"limits.md": {Storage, Budgets}, "own-apis.md": {Definitions}, "history.md": {History}} {
		page := "../../../docs/" + name
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		require.Len(t, written.FindAll(text, -1), len(tables), page)
		wanted := written.ReplaceAllFunc(text, func([]byte) []byte {
			defer func() { tables = tables[1:] }()
			return []byte(markdownOf(tables[0]))
		})
		if *update {
			require.NoError(t, os.WriteFile(page, wanted, 0o644))
		} else {
			assert.Equal(t, string(wanted), string(text), "run `make generate`")
		}
	}
}

func TestAnAnnotationInThousandthsIsRefusedUnlessItIsThereAlready(t *testing.T) {
	for text, isRefused := range map[string]bool{"10m": true, "1.5": true, "": true, "1.5Gi": false, "10M": false} {
		annotations := map[string]string{Bytes.Annotation(): text}
		assert.Equal(t, isRefused, ValidateAnnotations(nil, annotations) != nil, text)
		assert.NoError(t, ValidateAnnotations(annotations, annotations), text)
	}
}

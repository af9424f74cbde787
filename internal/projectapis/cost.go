package projectapis

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

const (
	// rulesPerVersion is because each version has handlers of its own.
	rulesPerVersion = 10
	// rulesPerCheckedField is because each field that has rules gets a CEL environment of its own.
	rulesPerCheckedField = 2
	fieldsPerRule        = 12
	// stepsPerAlternative is about what one schema of an allOf, anyOf or oneOf takes, in steps of a pattern.
	stepsPerAlternative = 10
	columnsPerRule      = 10
	// repeatDiscount is how many further uses of a pattern count as much as its first.
	repeatDiscount = 10

	// What a compiled kind keeps in memory. BenchmarkOwnAPIs compares the estimate with the heap.
	heapPerRule = 24 << 10
	heapPerByte = 3
)

// Cost is what a CRD takes to compile and to use. It is worked out without compiling anything.
type Cost struct {
	// Bytes is its size as JSON.
	Bytes int64
	// Rules counts its CEL expressions, fields, patterns, versions and extra names.
	Rules int64
	// Defaults is what its defaults may add to an object.
	Defaults Defaults
	// StepsPerByte bounds the work of validating one byte of an object, apart from what CEL's own budget covers.
	StepsPerByte int64
	// Columns is the most printer columns that a version has. Each may copy all of an object.
	Columns int64
}

// Heap is about the memory that the compiled kind takes.
func (c Cost) Heap() Size {
	kept := heapPerRule*c.Rules + heapPerByte*c.Bytes
	return Size{Kept: kept, Building: kept}
}

// Measure takes a CRD that may not be valid. It fails if the cost has no bound. A count of rules above maxRules may be too low.
func Measure(crd *apiextensionsv1.CustomResourceDefinition, maxRules int64) (Cost, Patterns, error) {
	encoded, err := json.Marshal(crd)
	m := measurer{patterns: Patterns{}, rules: Rules{Limit: maxRules}, err: err}
	m.Bytes, m.rules.Count = int64(len(encoded)), int64(len(crd.Spec.Names.ShortNames)+len(crd.Spec.Names.Categories))
	for _, version := range crd.Spec.Versions {
		columns := int64(len(version.AdditionalPrinterColumns))
		m.rules.Count += rulesPerVersion + columns/columnsPerRule
		m.Columns, m.err = max(m.Columns, columns), cmp.Or(m.err, checkColumns(version.AdditionalPrinterColumns))
		if version.Schema != nil && version.Schema.OpenAPIV3Schema != nil {
			root := m.visit(version.Schema.OpenAPIV3Schema, false)
			m.StepsPerByte, m.Defaults.Once = max(m.StepsPerByte, root.steps), max(m.Defaults.Once, root.once, root.filled)
		}
	}
	m.Rules = m.rules.Count + m.repeatedRules/repeatDiscount + m.fields/fieldsPerRule
	return m.Cost, m.patterns, m.err
}

type measurer struct {
	Cost
	rules    Rules
	patterns Patterns
	// repeatedRules are those of the patterns that have been seen before.
	repeatedRules int64
	fields        int64
	err           error
}

func (m *measurer) addExpression(expression string) (steps int64) {
	steps, err := m.rules.AddExpression(expression)
	m.err = cmp.Or(m.err, err)
	return steps
}

// subtree describes a schema with everything below it. Its sizes are bytes of JSON.
type subtree struct {
	// filled is the size of its own default, with the defaults that go into that.
	filled int64
	// worst is the most that defaults add to any one object in it, and once what they add outside its lists and maps.
	worst, once int64
	steps       int64
}

// huge is beyond every limit, and small enough that no sum or product here overflows.
const huge = 1 << 31

func (m *measurer) visit(s *apiextensionsv1.JSONSchemaProps, isRepeated bool) (t subtree) {
	m.fields++
	if len(s.XValidations) > 0 {
		m.rules.Count += rulesPerCheckedField
	}
	var stepsInRules int64
	for _, rule := range s.XValidations {
		// Even an empty rule counts.
		stepsInRules += m.addExpression(cmp.Or(rule.Rule, " ")) + m.addExpression(rule.MessageExpression)
	}
	var added int64
	for name, property := range s.Properties {
		below := m.visit(&property, isRepeated)
		if below.filled > 0 {
			added += int64(len(name)) + below.filled
		}
		t.worst, t.once, t.steps = max(t.worst, below.worst), t.once+below.once, max(t.steps, below.steps)
	}
	for _, item := range ItemsOf(s) {
		below := m.visit(item, true)
		// An item that is null gets the item's default.
		t.worst, t.steps = max(t.worst, below.worst, below.filled), max(t.steps, below.steps)
		m.Defaults.PerItem = max(m.Defaults.PerItem, below.worst, below.filled)
	}
	t.worst = min(max(t.worst, added), huge)
	if !isRepeated {
		t.once = min(t.once+added, huge)
	}
	if s.Default != nil {
		places := bytes.Count(s.Default.Raw, []byte("{")) + bytes.Count(s.Default.Raw, []byte("null"))
		t.filled = min(int64(len(s.Default.Raw))+int64(places)*t.worst, huge)
	}

	t.steps += stepsInRules + m.stepsOf(s.Pattern) + int64(len(s.Enum)+len(s.Required))
	for _, alternative := range alternativesOf(s) {
		t.steps += stepsPerAlternative + m.visit(&alternative, isRepeated).steps
	}
	return t
}

// ItemsOf returns the schemas of a list's items and a map's values.
func ItemsOf(s *apiextensionsv1.JSONSchemaProps) (items []*apiextensionsv1.JSONSchemaProps) {
	if s.Items != nil && s.Items.Schema != nil {
		items = append(items, s.Items.Schema)
	}
	if s.AdditionalProperties != nil && s.AdditionalProperties.Schema != nil {
		items = append(items, s.AdditionalProperties.Schema)
	}
	return items
}

func alternativesOf(s *apiextensionsv1.JSONSchemaProps) []apiextensionsv1.JSONSchemaProps {
	alternatives := slices.Concat(s.AllOf, s.AnyOf, s.OneOf)
	if s.Not != nil {
		alternatives = append(alternatives, *s.Not)
	}
	return alternatives
}

// stepsOf counts a pattern in full only the first time, since upstream keeps one copy. It compiles each use, to check the CRD.
func (m *measurer) stepsOf(pattern string) int64 {
	if pattern == "" {
		return 0
	}
	if known := m.patterns[pattern]; known > 0 {
		m.repeatedRules += known
		return known * ruleSteps
	}
	rules := rulesInText(pattern)
	if m.rules.Count+rules <= m.rules.Limit {
		rules = max(rules, (CompiledSize(pattern)+ruleSteps-1)/ruleSteps)
	}
	m.patterns[pattern], m.rules.Count = rules, m.rules.Count+rules
	return rules * ruleSteps
}

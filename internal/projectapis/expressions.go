package projectapis

import (
	"errors"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/google/cel-go/common"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/parser"
)

const (
	// Text counts as one rule for each ruleBytes, and a pattern for each ruleSteps of its compiled form.
	ruleBytes, ruleSteps = 100, 100
	// runesPerInstruction is how many of a class's bounds take the memory of an instruction.
	runesPerInstruction = 32
)

// ErrComputedPattern is for a CRD, whose rules upstream compiles with no bound on such a pattern.
var ErrComputedPattern = errors.New("the pattern given to matches, find or findAll must be a string literal in a project's CRD, " +
	"because the cost of one that is computed cannot be limited there")

// patternFunctions are those of CEL that compile a regular expression.
var patternFunctions = []string{"matches", "find", "findAll"}

// Rules adds up what a definition takes to compile.
type Rules struct {
	Count int64
	// Limit spares the work of looking into a definition that is refused anyway. Past it, only the length of a text counts.
	Limit int64
}

func rulesInText(text string) int64 { return int64(len(text)+ruleBytes-1) / ruleBytes }

// AddExpression counts a CEL expression, which need not be valid. It returns the steps that its literal patterns take for each byte.
func (r *Rules) AddExpression(expression string) (steps int64, _ error) {
	r.Count += rulesInText(expression)
	if r.Count > r.Limit || !slices.ContainsFunc(patternFunctions, func(name string) bool { return strings.Contains(expression, name) }) {
		return 0, nil
	}
	patterns, err := patternsIn(expression)
	for _, pattern := range patterns {
		steps += CompiledSize(pattern)
	}
	r.Count += steps / ruleSteps
	return steps, err
}

// patternsIn finds none in an expression that does not parse, which upstream then refuses.
func patternsIn(expression string) (patterns []string, computed error) {
	cel, err := parser.NewParser(parser.EnableOptionalSyntax(true), parser.EnableIdentEscapeSyntax(true))
	if err != nil {
		return nil, err
	}
	parsed, problems := cel.Parse(common.NewTextSource(expression))
	if len(problems.GetErrors()) > 0 {
		return nil, nil
	}
	for _, node := range ast.MatchDescendants(ast.NavigateAST(parsed), ast.KindMatcher(ast.CallKind)) {
		call := node.AsCall()
		arguments := call.Args()
		if !call.IsMemberFunction() && len(arguments) > 0 {
			arguments = arguments[1:] // The first is the text.
		}
		if !slices.Contains(patternFunctions, strings.TrimPrefix(call.FunctionName(), ".")) || len(arguments) == 0 {
			continue
		}
		if arguments[0].Kind() != ast.LiteralKind {
			computed = ErrComputedPattern
			continue
		}
		if pattern, isText := arguments[0].AsLiteral().Value().(string); isText {
			patterns = append(patterns, pattern)
		}
	}
	return patterns, computed
}

// CompiledSize is about how many instructions a pattern compiles to, and zero for one that is not valid.
func CompiledSize(pattern string) int64 {
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return 0
	}
	return instructionsIn(parsed)
}

// instructionsIn cannot overflow, because the parser has bounded the repeats.
func instructionsIn(pattern *syntax.Regexp) int64 {
	size := int64(1)
	for _, part := range pattern.Sub {
		size += instructionsIn(part)
	}
	switch pattern.Op {
	case syntax.OpLiteral:
		return int64(len(pattern.Rune))
	case syntax.OpCharClass:
		return size + int64(len(pattern.Rune))/runesPerInstruction
	case syntax.OpRepeat:
		return size * int64(max(1, pattern.Min, pattern.Max))
	default:
		return size
	}
}

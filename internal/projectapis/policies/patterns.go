package policies

import (
	"fmt"
	"regexp"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/interpreter"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/cel/environment"

	"github.com/tenantplane/tenantplane/internal/projectapis"
)

// Upstream charges a pattern by its length, after it has run, and a few bytes can compile to 100 MB. A literal is measured when its policy
// is written. A call with any other pattern is turned, as it is parsed, into a call of a function that measures it first.

const (
	maxPatternBytes, maxPatternInstructions = 1000, 5000
	// maxMatchSteps is for one call, which cannot be interrupted. It takes about a tenth of a second.
	maxMatchSteps = 10_000_000
	// stepsPerCost makes that the most that one expression may cost, too.
	stepsPerCost = 10
	// Compiling takes about so many steps for each instruction, and parsing for each byte. A class of Unicode takes far longer to parse.
	stepsToCompile, stepsToParse, stepsToParseUnicode = 10, 50, 5000
)

var mayNameUnicode = regexp.MustCompile(`[^\x00-\x7f]|\\[pPx]`)

// boundedFunction takes the place of one of CEL's. Its arguments are the text, the pattern and, for findAll, perhaps a limit.
type boundedFunction struct {
	name      string
	arguments []*cel.Type
	result    *cel.Type
	run       func(pattern *regexp.Regexp, text string, more []ref.Val) ref.Val
}

var boundedFunctions = []boundedFunction{
	{name: "matches", arguments: []*cel.Type{cel.StringType, cel.StringType}, result: cel.BoolType, run: matches},
	{name: "find", arguments: []*cel.Type{cel.StringType, cel.StringType}, result: cel.StringType, run: find},
	{name: "findAll", arguments: []*cel.Type{cel.StringType, cel.StringType}, result: cel.ListType(cel.StringType), run: findAll},
	{name: "findAll", arguments: []*cel.Type{cel.StringType, cel.StringType, cel.IntType}, result: cel.ListType(cel.StringType), run: findAll},
}

func matches(pattern *regexp.Regexp, text string, _ []ref.Val) ref.Val {
	return types.Bool(pattern.MatchString(text))
}

func find(pattern *regexp.Regexp, text string, _ []ref.Val) ref.Val {
	return types.String(pattern.FindString(text))
}

func findAll(pattern *regexp.Regexp, text string, more []ref.Val) ref.Val {
	limit := -1
	if len(more) > 0 {
		limit = int(more[0].(types.Int))
	}
	return types.NewStringList(types.DefaultTypeAdapter, pattern.FindAllString(text, limit))
}

// id is no identifier, so a policy cannot call the function itself.
func (f boundedFunction) id() string { return fmt.Sprintf("@%s/%d", f.name, len(f.arguments)) }

// expand takes a nil receiver for the form matches(text, pattern).
func (f boundedFunction) expand(factory cel.MacroExprFactory, receiver ast.Expr, arguments []ast.Expr) (ast.Expr, *common.Error) {
	if receiver != nil {
		arguments = append([]ast.Expr{receiver}, arguments...)
	}
	if arguments[1].Kind() == ast.LiteralKind {
		return nil, nil
	}
	return factory.NewCall(f.id(), arguments...), nil
}

// steps returns what a call may take, or why it must not be made. CEL also asks the cost of a call whose arguments have failed.
func (f boundedFunction) steps(arguments []ref.Val) (steps int64, refusal error) {
	text, _ := arguments[0].(types.String)
	pattern, _ := arguments[1].(types.String)
	if len(pattern) > maxPatternBytes {
		return 0, fmt.Errorf("a computed pattern has %d bytes, and the limit is %d", len(pattern), maxPatternBytes)
	}
	steps = stepsToParse * int64(len(pattern))
	if mayNameUnicode.MatchString(string(pattern)) {
		steps = stepsToParseUnicode * int64(len(pattern))
	}
	size, passes := projectapis.CompiledSize(string(pattern)), int64(1)
	if f.name == "findAll" {
		passes += int64(len(text)) / 2 // The search for each match may read to the end.
	}
	switch more := size * (stepsToCompile + passes*int64(len(text))); {
	case size > maxPatternInstructions:
		return steps, fmt.Errorf("a computed pattern compiles to %d instructions, and the limit is %d", size, maxPatternInstructions)
	case more > maxMatchSteps:
		return steps, fmt.Errorf("a computed pattern of %d instructions is too costly for a text of %d bytes", size, len(text))
	default:
		return steps + more, nil
	}
}

func (f boundedFunction) call(arguments ...ref.Val) ref.Val {
	if _, refusal := f.steps(arguments); refusal != nil {
		return types.WrapErr(refusal)
	}
	pattern, err := regexp.Compile(string(arguments[1].(types.String)))
	if err != nil {
		return types.WrapErr(err)
	}
	return f.run(pattern, string(arguments[0].(types.String)), arguments[2:])
}

func (f boundedFunction) cost(arguments []ref.Val, _ ref.Val) *uint64 {
	steps, _ := f.steps(arguments)
	return new(uint64(1 + steps/stepsPerCost))
}

var projectsEnvironment = sync.OnceValue(func() *environment.EnvSet {
	options := environment.VersionedOptions{IntroducedVersion: version.MajorMinor(1, 0)}
	for _, f := range boundedFunctions {
		options.EnvOptions = append(options.EnvOptions,
			cel.Function(f.id(), cel.Overload(f.id(), f.arguments, f.result, cel.FunctionBinding(f.call))),
			cel.Macros(cel.ReceiverMacro(f.name, len(f.arguments)-1, f.expand),
				cel.GlobalMacro(f.name, len(f.arguments), f.expand), cel.GlobalMacro("."+f.name, len(f.arguments), f.expand)))
		options.ProgramOptions = append(options.ProgramOptions, cel.CostTrackerOptions(interpreter.OverloadCostTracker(f.id(), f.cost)))
	}
	extended, err := baseEnvironment().Extend(options)
	utilruntime.Must(err) // The options are fixed.
	return extended
})

package rules_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// An if may declare what it asks about. A change of state goes on a line of its own.
func TestAnIfOnlyAsks(t *testing.T) {
	files := token.NewFileSet()
	err := filepath.WalkDir(harness.Root(), func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" {
			return err
		}
		file, err := parser.ParseFile(files, path, nil, parser.ParseComments)
		if err != nil || ast.IsGenerated(file) {
			return err
		}
		for node := range ast.Preorder(file) {
			if statement, ok := node.(*ast.IfStmt); ok && statement.Init != nil {
				assignment, ok := statement.Init.(*ast.AssignStmt)
				assert.True(t, ok && assignment.Tok == token.DEFINE, "%s changes state in an if", files.Position(node.Pos()))
			}
		}
		return nil
	})
	require.NoError(t, err)
}

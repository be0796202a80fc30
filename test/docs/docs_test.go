package docs

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
)

const root = "../.."

func TestMain(m *testing.M) { testbroker.Main(m) }

// pages returns the text of each page by its path.
func pages(t *testing.T) map[string]string {
	paths, err := filepath.Glob(root + "/docs/*.md")
	require.NoError(t, err)
	texts := map[string]string{}
	for _, path := range append(paths, root+"/README.md", root+"/CONTRIBUTING.md") {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		texts[path] = string(text)
	}
	return texts
}

var (
	goBlock    = regexp.MustCompile("(?ms)^ *```go\n(.*?)^ *```")
	anyBlock   = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	importLine = regexp.MustCompile(`(?m)^import "(.*)".*$`)
	link       = regexp.MustCompile(`\]\(([^)#]*)#?([^)]*)\)`)
	heading    = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInSlug  = regexp.MustCompile(`[^\w\- ]`)
)

// A snippet is the body of a function that returns an error, or else whole declarations.
// It can use the imports and the names of testdata/prelude.go, which stand for the reader's own program.
func TestEveryGoSnippetCompiles(t *testing.T) {
	files := token.NewFileSet()
	prelude, err := parser.ParseFile(files, "testdata/prelude.go", nil, 0)
	require.NoError(t, err)
	var header strings.Builder
	var imports []string
	header.WriteString("package reader\n")
	for _, spec := range prelude.Imports {
		imports = append(imports, strings.Trim(spec.Path.Value, `"`))
		if spec.Name != nil {
			fmt.Fprintln(&header, "import", spec.Name, spec.Path.Value)
		} else {
			fmt.Fprintln(&header, "import", spec.Path.Value)
		}
	}
	packages := compiledImporter(t, files, imports)

	snippets := 0
	for path, text := range pages(t) {
		if path == tutorial {
			continue // Its blocks are whole files, which its own test builds.
		}
		for _, at := range goBlock.FindAllStringSubmatchIndex(text, -1) {
			snippets++
			code := text[at[2]:at[3]]
			for _, line := range importLine.FindAllStringSubmatch(code, -1) {
				assert.Contains(t, imports, line[1], path)
			}
			code = fmt.Sprintf("\n//line %s:%d\n%s", path, strings.Count(text[:at[2]], "\n")+1, importLine.ReplaceAllString(code, ""))
			file, err := parser.ParseFile(files, "", header.String()+code, 0)
			if err != nil || strings.Contains(code, ":=") && !strings.Contains(code, "\nfunc ") {
				file, err = parser.ParseFile(files, "", header.String()+"func _() error {"+code+"\nreturn nil }", 0)
			}
			if !assert.NoError(t, err) {
				continue
			}
			config := types.Config{Importer: packages, Error: func(err error) {
				assert.Contains(t, err.Error(), "and not used")
			}}
			_, _ = config.Check("reader", files, []*ast.File{prelude, file}, nil)
		}
	}
	assert.Greater(t, snippets, 20)
}

func compiledImporter(t *testing.T, files *token.FileSet, imports []string) types.Importer {
	list := exec.CommandContext(t.Context(), "go", append([]string{"list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, imports...)...)
	list.Stderr = os.Stderr
	output, err := list.Output()
	require.NoError(t, err)
	exports := map[string]string{}
	for line := range strings.Lines(string(output)) {
		path, export, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[path] = export
	}
	return importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
}

func TestEveryLinkLeadsToAFileAndAHeading(t *testing.T) {
	for path, text := range pages(t) {
		for _, match := range link.FindAllStringSubmatch(anyBlock.ReplaceAllString(text, ""), -1) {
			target, anchor := path, match[2]
			if strings.Contains(match[1], "://") {
				continue
			} else if match[1] != "" {
				target = filepath.Join(filepath.Dir(path), match[1])
			}
			if _, err := os.Stat(target); !assert.NoError(t, err, path) || anchor == "" {
				continue
			}
			page, err := os.ReadFile(target)
			require.NoError(t, err)
			assert.True(t, slices.ContainsFunc(heading.FindAllStringSubmatch(string(page), -1), func(title []string) bool {
				return strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-") == anchor
			}), "%s: %s has no heading #%s", path, target, anchor)
		}
	}
}

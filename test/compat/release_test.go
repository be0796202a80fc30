package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
)

const repository = "../.."

func TestMain(m *testing.M) { testbroker.Main(m) }

// run runs a command in a folder, and returns what it printed.
func run(t *testing.T, dir string, command ...string) string {
	t.Helper()
	child := exec.CommandContext(t.Context(), command[0], command[1:]...)
	var complaints strings.Builder
	child.Dir, child.Stderr = dir, &complaints
	output, err := child.Output()
	require.NoError(t, err, "%s\n%s", command, &complaints)
	return string(output)
}

// releaseCommit returns the released commit. A download or a shallow clone lacks it, which only "make test-all" takes for a failure.
func releaseCommit(t *testing.T) string {
	t.Helper()
	content, err := os.ReadFile("testdata/release")
	require.NoError(t, err)
	commit := strings.TrimSpace(string(content))
	if err := exec.CommandContext(t.Context(), "git", "cat-file", "-e", commit).Run(); err != nil {
		problem := "this needs git, and a clone with the history back to commit " + commit
		require.NotEqual(t, "1", os.Getenv("SPILLWAY_TEST_ALL"), problem)
		t.Skip(problem)
	}
	return commit
}

func TestStoredFixturesAreThoseOfTheRelease(t *testing.T) {
	commit := releaseCommit(t)
	files := run(t, repository, "git", "ls-tree", "-r", "--name-only", commit)
	fixtures := regexp.MustCompile(`(?m)^.*/testdata/.*[.-]v1\..*$`).FindAllString(files, -1)
	require.Len(t, fixtures, 4)

	moved := strings.NewReplacer("internal/acceptance/", "test/acceptance/")
	for _, fixture := range fixtures {
		today, err := os.ReadFile(filepath.Join(repository, moved.Replace(fixture)))
		require.NoError(t, err)
		assert.Equal(t, run(t, repository, "git", "cat-file", "blob", commit+":"+fixture), string(today), fixture)
	}
}

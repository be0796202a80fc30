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

// release is a released commit.
type release struct {
	commit string
	// number counts from 1, for the oldest.
	number int
}

// onEachRelease runs a test for the release of this number, and for each later one.
// A download or a shallow clone lacks the commits, which only "make test-all" takes for a failure.
func onEachRelease(t *testing.T, from int, test func(*testing.T, release)) {
	t.Parallel()
	content, err := os.ReadFile("testdata/releases")
	require.NoError(t, err)
	for i, commit := range strings.Fields(string(content))[from-1:] {
		t.Run(commit[:7], func(t *testing.T) {
			t.Parallel()
			if err := exec.CommandContext(t.Context(), "git", "cat-file", "-e", commit).Run(); err != nil {
				problem := "this needs git, and a clone with the history back to commit " + commit
				require.False(t, testbroker.All(), problem)
				t.Skip(problem)
			}
			test(t, release{commit, from + i})
		})
	}
}

// build builds a program of testdata against the release and against today's code.
// It returns the folder with the two builds, which are named "release" and "today".
func (r release) build(t *testing.T, program string) string {
	builds, module := t.TempDir(), t.TempDir()
	archive := filepath.Join(builds, "release.tar")
	run(t, repository, "git", "archive", "--output", archive, r.commit)
	run(t, module, "tar", "-xf", archive)
	// From the second release on, the database drivers are in a module of the tests.
	if r.number > 1 {
		module = filepath.Join(module, "test")
	}
	require.NoError(t, os.CopyFS(filepath.Join(module, "program"), os.DirFS("testdata/"+program)))

	run(t, module, "env", "GOWORK=off", "go", "build", "-o", filepath.Join(builds, "release"), "./program")
	run(t, ".", "go", "build", "-o", filepath.Join(builds, "today"), "./testdata/"+program)
	return builds
}

func TestStoredFixturesAreThoseOfEachRelease(t *testing.T) {
	onEachRelease(t, 1, func(t *testing.T, r release) {
		files := run(t, repository, "git", "ls-tree", "-r", "--name-only", r.commit)
		fixtures := regexp.MustCompile(`(?m)^.*/testdata/.*[.-]v\d+\..*$`).FindAllString(files, -1)
		require.Len(t, fixtures, map[int]int{1: 4, 2: 7}[r.number])

		moved := strings.NewReplacer("internal/acceptance/", "test/acceptance/")
		for _, fixture := range fixtures {
			today, err := os.ReadFile(filepath.Join(repository, moved.Replace(fixture)))
			require.NoError(t, err)
			assert.Equal(t, run(t, repository, "git", "cat-file", "blob", r.commit+":"+fixture), string(today), fixture)
		}
	})
}

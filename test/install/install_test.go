package install

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
)

const module = "github.com/spillway/spillway"

func TestMain(m *testing.M) { testbroker.Main(m) }

type shell struct {
	t   *testing.T
	dir string
	env []string
}

func (s shell) run(command ...string) string {
	s.t.Helper()
	child := exec.CommandContext(s.t.Context(), command[0], command[1:]...)
	var complaints strings.Builder
	child.Dir, child.Env, child.Stderr = s.dir, append(os.Environ(), s.env...), &complaints
	output, err := child.Output()
	require.NoError(s.t, err, "%s\n%s", command, &complaints)
	return strings.TrimSpace(string(output))
}

func (s shell) write(name, content string) {
	path := filepath.Join(s.dir, name)
	require.NoError(s.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(s.t, os.WriteFile(path, []byte(content), 0o600))
}

// release commits the files of this checkout to a new repository, and tags them.
func release(t *testing.T, version string) shell {
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	repository := shell{t, t.TempDir(), []string{"GIT_CONFIG_GLOBAL=" + os.DevNull}}
	repository.run("git", "init", "--quiet")
	repository.run("git", "--work-tree", root, "add", "--all")
	repository.run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--quiet", "--message", "Release")
	repository.run("git", "tag", version)
	return repository
}

func TestANewUserCanGetBuildAndInstallIt(t *testing.T) {
	// A user gets the versions in go.mod, which can be older than those of the workspace.
	here := shell{t: t, dir: "../..", env: []string{"GOWORK=off"}}
	here.run("go", "mod", "download")
	// A module cache is also a proxy, so nothing here needs the network, and nothing is added to the real cache.
	dependencies := "file://" + filepath.Join(here.run("go", "env", "GOMODCACHE"), "cache", "download")
	common := []string{"GOMODCACHE=" + t.TempDir(), "GOFLAGS=-modcacherw -mod=mod -trimpath", "GOSUMDB=off", "GOWORK=off"}

	sources := map[string]func(repository shell, version string) []string{
		"git": func(repository shell, _ string) []string {
			return []string{
				"GOPROXY=" + dependencies, "GOPRIVATE=" + module, "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
				"GIT_CONFIG_KEY_0=url.file://" + repository.dir + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
			}
		},
		"zip": func(repository shell, version string) []string {
			proxy, file := shell{t: t, dir: t.TempDir()}, module+"/@v/"+version
			proxy.write(module+"/@v/list", version)
			proxy.write(file+".info", fmt.Sprintf(`{"Version": %q}`, version))
			proxy.write(file+".mod", repository.run("git", "show", "HEAD:go.mod")+"\n")
			// As a proxy does, leave out the modules that are nested in this one.
			archive := []string{"git", "archive", "--prefix", module + "@" + version + "/", "--output", filepath.Join(proxy.dir, file+".zip"), "HEAD"}
			for nested := range strings.FieldsSeq(repository.run("git", "ls-files", "*/go.mod")) {
				archive = append(archive, ":(exclude)"+filepath.Dir(nested))
			}
			repository.run(archive...)
			return []string{"GOPROXY=file://" + proxy.dir + "," + dependencies}
		},
	}
	for source, version := range map[string]string{"git": "v0.0.1", "zip": "v0.0.2"} {
		t.Run(source, func(t *testing.T) {
			user := shell{t, t.TempDir(), append(sources[source](release(t, version), version), common...)}
			user.env = append(user.env, "GOBIN="+user.dir)
			require.NoError(t, os.CopyFS(user.dir, os.DirFS("testdata/service")))
			user.run("go", "mod", "init", "example.com/service")
			user.run("go", "get", module+"@"+version)
			user.run("go", "build", "./...")
			assert.NotContains(t, user.run("go", "mod", "edit", "-print"), "replace")

			linked := user.run("go", "list", "-deps", "./v2")
			for _, heavy := range []string{"watermill-amqp/v3", "prometheus", "cobra", "protobuf", "testify"} {
				assert.NotContains(t, linked, heavy)
			}
			assert.NotContains(t, user.run("go", "list", "-deps", module+"/middleware", module+"/recoverer"), "amqp")

			user.run("go", "install", module+"/cmd/spillway@"+version)
			assert.Contains(t, user.run("./spillway", "--help"), "replay")

			client := testbroker.Shared(t)
			for _, program := range []string{"v2", "v3"} {
				queue, parked := client.Name(program), client.Name(program+".error")
				user.write("application.yml", fmt.Sprintf(`
spring.rabbitmq.listener.simple.retry: {max-retries: 1, initial-interval: 1}
spillway.topology:
  error: {exchange: %s, routing-key: "{queue}", queue: %s}
  dead-letter: {exchange: %[1]s, queue: %[3]s}`, client.Name("parking"), parked, client.Name("dead")))
				client.DeclareQueue(queue, nil)
				client.Publish("", queue, amqp.Publishing{Body: []byte("order")})

				assert.Equal(t, "republished after 2 attempts", user.run("go", "run", "./"+program, client.URL, queue))
				assert.Contains(t, user.run("./spillway", "stats", "--url", client.URL, "--queue", parked), "the bank is down")
			}
		})
	}
}

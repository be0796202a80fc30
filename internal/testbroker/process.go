package testbroker

import (
	"io"
	"os"
	"os/exec"
	"syscall"
)

// leash runs a command and kills its whole process group when the command ends or standard
// input closes. The latter happens even if this process is killed, so no server outlives its test.
const leash = `exec 3<&0; ("$@" </dev/null; kill -9 0) & cat <&3 >/dev/null; kill -9 0`

// Process is a server that cannot outlive this process.
type Process struct {
	leash  io.Closer
	exited chan struct{}
}

// StartProcess runs a command with the given environment, and appends its output to a file.
func StartProcess(env []string, logFile string, command ...string) (*Process, error) {
	log, err := os.OpenFile(logFile, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	shell := exec.Command("sh", append([]string{"-c", leash, "sh"}, command...)...)
	shell.Env = env
	// Not the file itself: through a pipe, Wait lasts until the last of the group is gone.
	shell.Stdout = struct{ io.Writer }{log}
	shell.Stderr = shell.Stdout
	// A session, and not just a group: Linux shares the cores between sessions, and
	// Erlang yields so readily that beside busy tests it would take minutes to boot.
	shell.SysProcAttr = &syscall.SysProcAttr{Setsid: true}

	p := &Process{exited: make(chan struct{})}
	if p.leash, err = shell.StdinPipe(); err == nil {
		err = shell.Start()
	}
	if err != nil {
		_ = log.Close()
		return nil, err
	}
	go func() {
		defer close(p.exited)
		_ = shell.Wait()
		_ = log.Close()
	}()
	return p, nil
}

// Exited is closed when the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Kill ends the process and its children with SIGKILL, and waits for that. A nil Process is left alone.
func (p *Process) Kill() {
	if p != nil {
		_ = p.leash.Close()
		<-p.exited
	}
}

package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"slices"

	"github.com/aymanbagabas/go-udiff"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/readable"
)

var errUnedited = errors.New("the body was left unchanged or empty, so nothing was replayed")

// editAndReplay holds no message while the editor is open. If the original has left by the end, nothing is sent.
func (a *app) editAndReplay(ctx context.Context, r removal, selection errorqueue.Selection, options errorqueue.ReplayOptions) error {
	ask, err := a.mustAsk(r.consent)
	if err != nil {
		return err
	}
	return a.withQueue(ctx, func(queue *errorqueue.Queue) error {
		msg, err := onlyMessage(ctx, queue, selection)
		if err != nil {
			return err
		}
		return a.withEdited(ctx, msg, func(body []byte) error {
			r.apply = func(queue *errorqueue.Queue, _ errorqueue.Selection, dryRun bool) (errorqueue.Report, error) {
				options.DryRun = dryRun
				return queue.ReplayEdited(ctx, msg.ID, body, options)
			}
			if json.Valid(msg.Delivery.Body) && !json.Valid(body) {
				broken := fmt.Errorf("the body is no longer JSON: %w", json.Unmarshal(body, new(any)))
				if !ask {
					return broken
				}
				a.warn(broken)
			}
			return a.removeFrom(ctx, queue, r, selection)
		})
	})
}

func onlyMessage(ctx context.Context, queue *errorqueue.Queue, selection errorqueue.Selection) (only errorqueue.Message, err error) {
	var count int
	for msg, err := range queue.Messages(ctx, selection) {
		if err != nil {
			return only, err
		}
		only = msg
		count++
	}
	switch {
	case count == 0:
		return only, fmt.Errorf("%w is selected", errorqueue.ErrNoMessage)
	case count > 1:
		return only, advise(fmt.Errorf("--edit takes one message, and %d are selected", count), "Give an ID, or add --limit 1.")
	case !readable.IsText(only.Delivery.Body):
		return only, advise(errors.New("the body is not text"), "Export the message, change its body_base64, and import it.")
	}
	return only, nil
}

// withEdited has the operator edit the body of msg, shows the change, and runs work on the result.
// If that fails, a file that holds an edit stays.
func (a *app) withEdited(ctx context.Context, msg errorqueue.Message, work func(body []byte) error) error {
	draft := readable.NewDraft(msg.Delivery.Body)
	file, err := os.CreateTemp("", "spillway-"+msg.ID+"-*"+draft.Extension)
	if err != nil {
		return err
	}
	_, err = file.Write(draft.Text)
	var body []byte
	if err = cmp.Or(err, file.Close()); err == nil {
		body, err = a.edit(ctx, file.Name(), draft)
	}
	if err == nil {
		a.note("%s\n", block(describeEdit(msg.Delivery.Body, body)))
		err = work(body)
	}
	if err != nil && !errors.Is(err, errUnedited) && holdsEdit(file.Name(), draft) {
		a.note("Your edit is kept in %s.", oneLine(file.Name()))
	} else {
		_ = os.Remove(file.Name())
	}
	return err
}

// holdsEdit is false after an editor that did not start, or that deleted the file.
func holdsEdit(path string, draft readable.Draft) bool {
	saved, err := os.ReadFile(path)
	return !errors.Is(err, fs.ErrNotExist) && !bytes.Equal(saved, draft.Text)
}

// describeEdit indents the edited body only if the parked one was indented, or every line would seem changed.
func describeEdit(parked, edited []byte) string {
	before, after := readable.NewDraft(parked).Text, readable.NewDraft(edited).Text
	if wasIndented := !bytes.HasPrefix(before, parked); !wasIndented && !bytes.HasPrefix(after, edited) {
		after = slices.Concat(edited, []byte("\n"))
	}
	return udiff.Unified("parked", "edited", string(before), string(after))
}

func (a *app) edit(ctx context.Context, path string, draft readable.Draft) ([]byte, error) {
	// As for git, the variable holds a command line, such as "code --wait".
	editor := cmp.Or(os.Getenv("VISUAL"), os.Getenv("EDITOR"))
	command := exec.CommandContext(ctx, "sh", "-c", cmp.Or(editor, "vi")+` "$1"`, "sh", path)
	if runtime.GOOS == "windows" {
		command = exec.CommandContext(ctx, "cmd", "/c", cmp.Or(editor, "notepad"), path)
	}
	a.clearProgress()
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, a.stderr, a.stderr
	if err := command.Run(); err != nil {
		return nil, cmp.Or(ctx.Err(), fmt.Errorf("the editor failed, so nothing was replayed: %w", err))
	}
	saved, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	body, err := draft.Body(saved)
	if err == nil && (len(bytes.TrimSpace(body)) == 0 || draft.IsOriginal(body)) {
		return nil, errUnedited
	}
	return body, err
}

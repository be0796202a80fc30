package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/readable"
)

var errUnedited = errors.New("the body was left unchanged or empty, so nothing was replayed")

// editAndReplay holds no message while the editor is open. If the original has left by the end, nothing is sent.
func (a *app) editAndReplay(ctx context.Context, queues []parkingQueue, r removal, selection errorqueue.Selection, options errorqueue.ReplayOptions) error {
	queue, msg, err := onlyMessage(ctx, queues, selection)
	if err != nil {
		return err
	}
	a.config.Queue, selection = queue.name, errorqueue.Selection{Exactly: []string{msg.ID}}
	r.entry.Action, r.entry.Selection = "edit", msg.ID
	editor, err := readable.NewEditor(a.config.Codecs.Decode(msg.Delivery), msg.Delivery.ContentType)
	if err != nil {
		return advise(err, "Name its format with --body-format. Or export the message, change its body_base64, and import it.")
	}
	// Nobody should type an edit that cannot be sent.
	if plan, err := r.apply(queue.Queue, selection, true); err != nil || len(plan.Kept) > 0 {
		return cmp.Or(err, a.remark(plan))
	}
	if warning := readable.EditWarning(msg.Delivery.Headers); warning != "" {
		if a.note("Warning: %s", warning); !r.yes && !r.dryRun {
			if err := a.confirm(ctx, "Edit it anyway?"); err != nil {
				return err
			}
		}
	}
	return a.withEdited(ctx, msg.ID, editor, func(edit readable.Edit) error {
		r.apply = func(queue *errorqueue.Queue, _ errorqueue.Selection, dryRun bool) (errorqueue.Report, error) {
			options.DryRun = dryRun
			return queue.ReplayEdited(ctx, msg.ID, edit.Body, options)
		}
		if edit.BrokenJSON != nil {
			broken := fmt.Errorf("the body is still not JSON: %w", edit.BrokenJSON)
			if editor.IsJSON() {
				broken = fmt.Errorf("the body is no longer JSON: %w", edit.BrokenJSON)
				if r.yes || r.dryRun {
					return broken
				}
			}
			a.warn(broken)
		}
		return a.removeFrom(ctx, queue.Queue, r, selection)
	})
}

func onlyMessage(ctx context.Context, queues []parkingQueue, selection errorqueue.Selection) (in parkingQueue, only errorqueue.Message, err error) {
	var count int
	var notFound error
	for _, queue := range queues {
		if count > 0 && count == selection.Limit {
			break
		}
		for msg, err := range queue.Messages(ctx, selection) {
			switch {
			case errors.Is(err, errorqueue.ErrNoMessage):
				notFound = err
			case err != nil:
				return in, only, err
			default:
				in, only = queue, msg
				count++
			}
		}
	}
	switch {
	case count > 1:
		return in, only, advise(fmt.Errorf("--edit takes one message, and %d are selected", count), "Give an ID, or add --limit 1.")
	case count == 0, notFound != nil && len(selection.IDs) > 1:
		return in, only, cmp.Or(notFound, fmt.Errorf("%w is selected", errorqueue.ErrNoMessage))
	}
	return in, only, nil
}

// withEdited has the operator edit a body, shows the change, and runs work on the result.
// If that fails, a file that holds an edit stays.
func (a *app) withEdited(ctx context.Context, id string, editor readable.Editor, work func(readable.Edit) error) error {
	file, err := os.CreateTemp("", "spillway-"+id+"-*"+editor.Extension)
	if err != nil {
		return err
	}
	_, err = file.Write(editor.Text)
	var edit readable.Edit
	if err = cmp.Or(err, file.Close()); err == nil {
		edit, err = a.edit(ctx, file.Name(), editor)
	}
	if err == nil {
		a.note("%s", describeDiff(edit.Diff, a.showsProgress))
		err = work(edit)
	}
	if err != nil && !errors.Is(err, errUnedited) && holdsEdit(file.Name(), editor.Draft) {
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

// describeDiff shows the changed characters in reverse video on a terminal.
func describeDiff(diff []readable.DiffLine, isTerminal bool) string {
	signs := map[readable.LineKind]string{readable.Inserted: "+", readable.Deleted: "-", readable.Same: " ", readable.Gap: "@ "}
	var lines strings.Builder
	for _, line := range diff {
		lines.WriteString(signs[line.Kind])
		for _, part := range line.Parts {
			if part.IsChanged && isTerminal {
				part.Text = "\x1b[7m" + part.Text + "\x1b[0m"
			}
			lines.WriteString(part.Text)
		}
		lines.WriteByte('\n')
	}
	return lines.String()
}

func (a *app) edit(ctx context.Context, path string, editor readable.Editor) (readable.Edit, error) {
	if err := a.runEditor(ctx, path); err != nil {
		return readable.Edit{}, err
	}
	saved, err := os.ReadFile(path)
	if err != nil {
		return readable.Edit{}, err
	}
	edit, err := editor.Edit(saved)
	if errors.Is(err, readable.ErrUnchanged) || len(bytes.Trim(saved, "\ufeff \t\r\n")) == 0 {
		return edit, errUnedited
	}
	return edit, err
}

func (a *app) runEditor(ctx context.Context, path string) error {
	// As for git, the variable holds a command line, such as "code --wait".
	editor := cmp.Or(os.Getenv("VISUAL"), os.Getenv("EDITOR"))
	command := exec.CommandContext(ctx, "sh", "-c", cmp.Or(editor, "vi")+` "$1"`, "sh", path)
	if runtime.GOOS == "windows" {
		command = exec.CommandContext(ctx, "cmd", "/c", cmp.Or(editor, "notepad"), path)
	}
	a.clearProgress()
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, a.stderr, a.stderr
	if err := command.Run(); err != nil {
		return cmp.Or(ctx.Err(), fmt.Errorf("the editor failed, so nothing was replayed: %w", err))
	}
	return nil
}

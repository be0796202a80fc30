package main

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/errorqueue"
)

func (a *app) exportCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "export [ID...]",
		Short:   "Write messages as JSON Lines, and leave them in the queue",
		Example: "  spillway export --output parked.jsonl\n  spillway export 3f9a1c07be42 | jq -r .body",
	}
	selection := addSelection(command)
	var path string
	command.Flags().VarP(textFlag(&path), "output", "o", "write to a new `FILE` in place of standard output, which is -")
	cobra.CheckErr(command.MarkFlagFilename("output", "jsonl"))

	command.RunE = func(command *cobra.Command, _ []string) error {
		return a.withQueue(command.Context(), func(queue *errorqueue.Queue) (err error) {
			var count int
			export := func(w io.Writer) (err error) {
				count, err = queue.Export(command.Context(), w, *selection)
				return err
			}
			if path == "" || path == "-" {
				err = export(a.terminal)
			} else {
				err = writeNewFile(path, export)
			}
			switch {
			case errors.Is(err, errReaderLeft):
				// Unlike a list, half an export must not pass for success: a drop may follow.
				return errors.New("the export is incomplete: standard output was closed")
			case err == nil:
				a.note("Exported %s.", messages(count))
				if count == 0 {
					a.pointToOtherQueue(command.Context(), queue)
				}
			}
			return err
		})
	}
	return command
}

// writeNewFile gives path a whole file or none, even if the process is killed.
// It replaces nothing: an earlier export may be the last copy of its messages.
func writeNewFile(path string, write func(io.Writer) error) error {
	if err := checkUnused(path); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".spillway-*.partial")
	if err != nil {
		// The temporary name would mean nothing to the operator.
		return &fs.PathError{Op: "create", Path: path, Err: cmp.Or(errors.Unwrap(err), err)}
	}
	buffered := bufio.NewWriter(file)
	err = cmp.Or(write(buffered), buffered.Flush(), file.Sync(), file.Close())
	if errors.Is(err, errorqueue.ErrDeliveryLimit) {
		return advise(err, "What was read is in "+oneLine(file.Name())+", which may be its last copy.")
	}
	defer func() { _ = os.Remove(file.Name()) }()
	if err != nil || os.Link(file.Name(), path) == nil {
		return err
	}
	// Unlike a link, a rename replaces a file, but not every file system has links.
	if err := checkUnused(path); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

func checkUnused(path string) error {
	if _, err := os.Lstat(path); err == nil {
		return &fs.PathError{Op: "create", Path: path, Err: fs.ErrExist}
	}
	return nil
}

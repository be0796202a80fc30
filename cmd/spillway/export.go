package main

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"os"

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
	command.Flags().VarP(textFlag(&path), "output", "o", "write to a new `FILE` in place of standard output")
	cobra.CheckErr(command.MarkFlagFilename("output", "jsonl"))

	command.RunE = func(command *cobra.Command, _ []string) error {
		return a.withQueue(command.Context(), func(queue *errorqueue.Queue) (err error) {
			var count int
			export := func(w io.Writer) (err error) {
				count, err = queue.Export(command.Context(), w, *selection)
				return err
			}
			if path == "" {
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
			}
			return err
		})
	}
	return command
}

// writeNewFile leaves a whole file on disk or none. It replaces nothing:
// an earlier export may be the last copy of its messages.
func writeNewFile(path string, write func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriter(file)
	if err := cmp.Or(write(buffered), buffered.Flush(), file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

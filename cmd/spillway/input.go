package main

import (
	"errors"
	"io"
	"os"
)

// withInput runs work on the named file, or on standard input for "-". Work can read it more than once, even a pipe.
func (t *terminal) withInput(path string, work func(io.ReadSeeker) error) error {
	source := t.stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return work(file)
		}
		source = file
	}
	recording, err := os.CreateTemp("", "spillway-")
	if err != nil {
		return err
	}
	// Without a name, the file is gone even after a kill. Windows refuses until it is closed.
	if os.Remove(recording.Name()) != nil {
		defer func() { _ = os.Remove(recording.Name()) }()
	}
	defer recording.Close()
	return work(&recorded{source: source, file: recording})
}

// recorded keeps what it reads from source in a file. It reads no further than it is asked to, so bad input is refused early.
type recorded struct {
	source io.Reader
	file   *os.File
	// ended keeps a terminal from being asked for more after its end of input.
	ended bool
}

func (r *recorded) Read(p []byte) (int, error) {
	if n, err := r.file.Read(p); r.ended || !errors.Is(err, io.EOF) {
		return n, err
	}
	n, err := io.TeeReader(r.source, r.file).Read(p)
	r.ended = errors.Is(err, io.EOF)
	return n, err
}

func (r *recorded) Seek(offset int64, whence int) (int64, error) { return r.file.Seek(offset, whence) }

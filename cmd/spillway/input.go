package main

import (
	"errors"
	"io"
	"os"

	"github.com/spillway/spillway/internal/spool"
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
	recording, err := spool.New()
	if err != nil {
		return err
	}
	defer recording.Close()
	return work(&recorded{source: source, file: recording})
}

// recorded keeps what it reads from source in a file. It reads no further than it is asked to, so bad input is refused early.
type recorded struct {
	source io.Reader
	file   *spool.File
	offset int64
	// ended keeps a terminal from being asked for more after its end of input.
	ended bool
}

func (r *recorded) Read(p []byte) (n int, err error) {
	switch unread := r.file.Size() - r.offset; {
	case unread > 0:
		n, err = r.file.ReadAt(p[:min(int64(len(p)), unread)], r.offset)
	case r.ended:
		err = io.EOF
	default:
		n, err = io.TeeReader(r.source, r.file).Read(p)
		r.ended = errors.Is(err, io.EOF)
	}
	r.offset += int64(n)
	return n, err
}

func (r *recorded) Seek(offset int64, whence int) (int64, error) {
	if offset != 0 || whence != io.SeekStart {
		return 0, errors.New("a pipe can only be read again from its start")
	}
	r.offset = 0
	return 0, nil
}

// readStart returns at most limit bytes of a file.
func readStart(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}

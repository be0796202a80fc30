// Package spool keeps messages out of memory, in a temporary file that nobody else can read.
package spool

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"os"
)

// writeChunk bounds the memory that a write takes beside its own bytes.
const writeChunk = 256 << 10

// File is a temporary file that is encrypted with a key that is stored nowhere, so nothing readable stays on the disk.
// One goroutine writes. Any number may read what has been written.
type File struct {
	file  *os.File
	block cipher.Block
	size  int64
	// encrypted is the buffer of Write.
	encrypted []byte
}

// New returns an empty File.
func New() (*File, error) {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // It never fails.
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp("", "spillway-")
	if err != nil {
		return nil, fmt.Errorf("cannot make a temporary file: %w", err)
	}
	// Without a name, the file is gone even after a kill. Windows refuses, and Close tries again.
	_ = os.Remove(file.Name())
	return &File{file: file, block: block}, nil
}

// Write appends p. After an error the File must not be written again, as that would reuse the key stream.
func (f *File) Write(p []byte) (written int, err error) {
	for stream := f.streamAt(f.size); written < len(p) && err == nil; {
		f.encrypted = append(f.encrypted[:0], p[written:min(written+writeChunk, len(p))]...)
		stream.XORKeyStream(f.encrypted, f.encrypted)
		var n int
		n, err = f.file.WriteAt(f.encrypted, f.size)
		written, f.size = written+n, f.size+int64(n)
	}
	return written, err
}

// ReadAt is that of io.ReaderAt.
func (f *File) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.file.ReadAt(p, offset)
	f.streamAt(offset).XORKeyStream(p[:n], p[:n])
	return n, err
}

func (f *File) streamAt(offset int64) cipher.Stream {
	var counter, skipped [aes.BlockSize]byte
	binary.BigEndian.PutUint64(counter[8:], uint64(offset/aes.BlockSize))
	stream := cipher.NewCTR(f.block, counter[:])
	stream.XORKeyStream(skipped[:], skipped[:offset%aes.BlockSize])
	return stream
}

// Size returns how many bytes have been written. It must not be called during a Write.
func (f *File) Size() int64 { return f.size }

// Reader returns a reader of all that has been written. It must not be called during a Write.
func (f *File) Reader() *io.SectionReader { return io.NewSectionReader(f, 0, f.size) }

// Close discards the file, and reads then fail. A nil File is left alone.
func (f *File) Close() {
	if f != nil {
		_ = f.file.Close()
		_ = os.Remove(f.file.Name())
	}
}

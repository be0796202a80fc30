package console

import (
	"bufio"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"slices"
)

const (
	spoolBuffer = 256 << 10
	lengthBytes = 4
)

// spool is a temporary file of records, which keeps messages out of memory. The records are encrypted
// with a key that is stored nowhere, so that nothing readable stays on the disk.
//
// One goroutine appends and then calls flush. After that, any number may read.
type spool struct {
	file   *os.File
	writer *bufio.Writer
	aead   cipher.AEAD
	size   int64
	sealed []byte
}

func newSpool() (*spool, error) {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // It never fails.
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp("", "spillway-console-")
	if err != nil {
		return nil, fmt.Errorf("the console needs a directory for temporary files: %w", err)
	}
	// With no name, the file goes when the process does. Windows refuses this, so close tries again.
	_ = os.Remove(file.Name())
	return &spool{file: file, writer: bufio.NewWriterSize(file, spoolBuffer), aead: aead}, nil
}

// append adds a record, and returns its offset.
func (s *spool) append(record []byte) (offset int64, err error) {
	s.sealed = binary.BigEndian.AppendUint32(s.sealed[:0], uint32(len(record)+s.aead.Overhead()))
	s.sealed = s.aead.Seal(s.sealed, nil, record, nil)
	offset = s.size
	s.size += int64(len(s.sealed))
	_, err = s.writer.Write(s.sealed)
	return offset, err
}

// Write adds p as one record.
func (s *spool) Write(p []byte) (int, error) {
	if _, err := s.append(p); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (s *spool) flush() error {
	defer func() { s.writer, s.sealed = nil, nil }() // The buffers are as large as the largest record.
	return s.writer.Flush()
}

// at returns the record at an offset.
func (s *spool) at(offset int64) ([]byte, error) {
	return (&spoolReader{spool: s, source: io.NewSectionReader(s.file, offset, s.size-offset)}).next()
}

// spoolReader reads records in order.
type spoolReader struct {
	spool  *spool
	source io.Reader
	// offset is that of the next record.
	offset int64
	buffer []byte
}

func (s *spool) reader() *spoolReader {
	return &spoolReader{spool: s, source: bufio.NewReaderSize(io.NewSectionReader(s.file, 0, s.size), spoolBuffer)}
}

// next returns a record that is valid until the next call, or io.EOF after the last.
func (r *spoolReader) next() ([]byte, error) {
	length, err := r.read(lengthBytes)
	if err != nil {
		return nil, err
	}
	sealed, err := r.read(int(binary.BigEndian.Uint32(length)))
	if err != nil {
		return nil, err
	}
	return r.spool.aead.Open(sealed[:0], nil, sealed, nil)
}

// skipTo is next for the record at an offset that has not been passed yet.
func (r *spoolReader) skipTo(offset int64) ([]byte, error) {
	if gap := offset - r.offset; gap > 0 {
		if _, err := io.CopyN(io.Discard, r.source, gap); err != nil {
			return nil, err
		}
		r.offset = offset
	}
	return r.next()
}

func (r *spoolReader) read(length int) ([]byte, error) {
	r.buffer = slices.Grow(r.buffer[:0], length)[:length]
	r.offset += int64(length)
	_, err := io.ReadFull(r.source, r.buffer)
	return r.buffer, err
}

// close discards the records.
func (s *spool) close() {
	if s != nil {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
}

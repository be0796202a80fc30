package console

import (
	"bufio"
	"encoding/binary"
	"io"
	"slices"

	"github.com/spillway/spillway/internal/spool"
)

const (
	fileBuffer  = 256 << 10
	lengthBytes = 4
)

// recordFile is a spool of records, which keeps messages out of memory.
// One goroutine appends and then calls flush. After that, any number may read.
type recordFile struct {
	file   *spool.File
	writer *bufio.Writer
	size   int64
}

func newRecordFile() (*recordFile, error) {
	file, err := spool.New()
	if err != nil {
		return nil, err
	}
	return &recordFile{file: file, writer: bufio.NewWriterSize(file, fileBuffer)}, nil
}

// append adds a record, and returns its offset.
func (f *recordFile) append(record []byte) (offset int64, err error) {
	offset = f.size
	f.size += lengthBytes + int64(len(record))
	_, _ = f.writer.Write(binary.BigEndian.AppendUint32(f.writer.AvailableBuffer(), uint32(len(record)))) // The writer keeps its error.
	_, err = f.writer.Write(record)
	return offset, err
}

func (f *recordFile) flush() error { return f.writer.Flush() }

// at returns the record at an offset.
func (f *recordFile) at(offset int64) ([]byte, error) {
	return (&recordReader{file: f, source: bufio.NewReader(f.file.Reader())}).at(offset)
}

// recordReader reads many records, and is fastest if they come in order.
type recordReader struct {
	file   *recordFile
	source *bufio.Reader
	// offset is where source stands.
	offset int64
	buffer []byte
}

func (f *recordFile) reader() *recordReader {
	return &recordReader{file: f, source: bufio.NewReaderSize(f.file.Reader(), fileBuffer)}
}

// at returns a record that is valid until the next call.
func (r *recordReader) at(offset int64) ([]byte, error) {
	if gap := offset - r.offset; 0 <= gap && gap <= int64(r.source.Buffered()) {
		_, _ = r.source.Discard(int(gap)) // That much is in the buffer.
	} else {
		r.source.Reset(io.NewSectionReader(r.file.file, offset, r.file.size-offset))
	}
	r.offset = offset
	length, err := r.read(lengthBytes)
	if err != nil {
		return nil, err
	}
	return r.read(int(binary.BigEndian.Uint32(length)))
}

func (r *recordReader) read(length int) ([]byte, error) {
	r.buffer = slices.Grow(r.buffer[:0], length)[:length]
	r.offset += int64(length)
	_, err := io.ReadFull(r.source, r.buffer)
	return r.buffer, err
}

// close discards the records.
func (f *recordFile) close() {
	if f != nil {
		f.file.Close()
	}
}

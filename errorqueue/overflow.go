package errorqueue

import (
	"fmt"
	"sync"

	"github.com/spillway/spillway/internal/spool"
)

// overflow holds the bodies of a batch that do not fit in memory. Its file is made for the first body.
type overflow struct {
	// pause stops deliveries during a write. The client would buffer all that the network brings faster than the disk takes it.
	pause *sync.Mutex
	file  *spool.File
	// err is that of the first body that could not be written, and then that of every later one.
	err error
}

// spooledBody is a body in an overflow, or why it could not be put there. The zero value is no body.
type spooledBody struct {
	file   *spool.File
	offset int64
	size   int
	err    error
}

func (o *overflow) add(body []byte) spooledBody {
	o.pause.Lock()
	defer o.pause.Unlock()
	if o.file == nil && o.err == nil {
		o.file, o.err = spool.New()
	}
	var offset int64
	if o.err == nil {
		offset = o.file.Size()
		_, o.err = o.file.Write(body)
	}
	return spooledBody{o.file, offset, len(body), o.err}
}

func (o *overflow) close() {
	o.file.Close()
	o.file = nil
}

// withBody returns the message with its body in memory.
func (m held) withBody() (held, error) {
	if m.spooled.size == 0 {
		return m, nil
	}
	err := m.spooled.err
	if err == nil {
		m.Body = make([]byte, m.spooled.size)
		_, err = m.spooled.file.ReadAt(m.Body, m.spooled.offset)
	}
	if err != nil {
		return m, fmt.Errorf("large messages need room in the temporary directory: %w", err)
	}
	return m, nil
}

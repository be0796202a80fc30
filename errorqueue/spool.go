package errorqueue

import (
	"fmt"
	"os"
	"sync"
)

// spool keeps bodies in a temporary file that only the user can read. The file is made for the first body.
type spool struct {
	// pause stops deliveries during a write. The client would buffer all that the network brings faster than the disk takes it.
	pause *sync.Mutex
	file  *os.File
	size  int64
}

// spooledBody is a body in a spool, or why it could not be put there. The zero value is no body.
type spooledBody struct {
	file   *os.File
	offset int64
	size   int
	err    error
}

func (s *spool) add(body []byte) spooledBody {
	s.pause.Lock()
	defer s.pause.Unlock()
	if s.file == nil {
		file, err := os.CreateTemp("", "spillway-")
		if err != nil {
			return spooledBody{size: len(body), err: err}
		}
		// Without a name, the file is gone even after a kill. Windows refuses, and close tries again.
		_ = os.Remove(file.Name())
		s.file = file
	}
	spooled := spooledBody{file: s.file, offset: s.size, size: len(body)}
	_, spooled.err = s.file.WriteAt(body, s.size)
	s.size += int64(len(body))
	return spooled
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
		s.file = nil
	}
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

package broker

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// socket notes when the network last took bytes, which tells a slow link from a stalled one.
// It can also join writes: the client makes one for each message, and that is most of what a small message costs.
type socket struct {
	net.Conn
	lastWrite atomic.Pointer[time.Time]

	mu      sync.Mutex
	joining bool
	joined  []byte
}

func (s *socket) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.joining {
		s.joined = append(s.joined, data...)
		return len(data), nil
	}
	return s.send(data)
}

// join keeps back what is written until flush.
func (s *socket) join() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.joining = true
}

// flush sends what join has kept back, in one write.
func (s *socket) flush() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.joined) > 0 {
		_, err = s.send(s.joined)
	}
	s.joining, s.joined = false, s.joined[:0]
	return err
}

func (s *socket) send(data []byte) (int, error) {
	n, err := s.Conn.Write(data)
	if n > 0 {
		now := time.Now()
		s.lastWrite.Store(&now)
	}
	return n, err
}

// busySince returns how long after start the network still took bytes.
func (s *socket) busySince(start time.Time) time.Duration {
	return max(0, s.lastWrite.Load().Sub(start))
}

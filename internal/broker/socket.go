package broker

import (
	"net"
	"sync/atomic"
	"time"
)

// socket notes when the network last took bytes, which tells a slow link from a stalled one.
type socket struct {
	net.Conn
	lastWrite atomic.Pointer[time.Time]
}

func (s *socket) Write(data []byte) (int, error) {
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

package connections

import (
	"context"
	"net"
	"time"
)

// hangUpAfter lets the last responses and HTTP/2's GOAWAY go out.
const hangUpAfter = 500 * time.Millisecond

// hangUpListener closes the connections that would otherwise hold the server up.
type hangUpListener struct {
	net.Listener
	open   context.Context
	hangUp context.CancelFunc
	// drainsFirst is true with --shutdown-send-retry-after. Upstream then closes the listener once requests have
	// drained. It waits two seconds for every connection, and logs an error for one that has only just opened.
	drainsFirst  bool
	stallTimeout time.Duration
}

// WithHangUp closes every connection when stopping ends, and any that takes nothing for stallTimeout.
func WithHangUp(stopping context.Context, listener net.Listener, drainsFirst bool, stallTimeout time.Duration) net.Listener {
	open, hangUp := context.WithCancel(stopping)
	// The extra second lets a request's own timer, which counts the stall, go first.
	return hangUpListener{Listener: listener, open: open, hangUp: hangUp, drainsFirst: drainsFirst, stallTimeout: stallTimeout + time.Second}
}

func (l hangUpListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	hangUp := func() { _ = conn.Close() }
	stalled := time.AfterFunc(l.stallTimeout, hangUp)
	stalled.Stop()
	return hangUpConn{Conn: conn, forget: context.AfterFunc(l.open, hangUp), stalled: stalled, stallTimeout: l.stallTimeout}, nil
}

func (l hangUpListener) Close() error {
	if l.drainsFirst {
		time.AfterFunc(hangUpAfter, l.hangUp)
	}
	return l.Listener.Close()
}

type hangUpConn struct {
	net.Conn
	forget       func() bool
	stalled      *time.Timer
	stallTimeout time.Duration
}

// Write is the only place to catch a stalled WebSocket, or an HTTP/2 connection that cannot even be told to reset a stream.
// TLS never writes from two goroutines at once.
func (c hangUpConn) Write(record []byte) (int, error) {
	c.stalled.Reset(c.stallTimeout)
	defer c.stalled.Stop()
	return c.Conn.Write(record)
}

func (c hangUpConn) Close() error {
	c.forget()
	return c.Conn.Close()
}

package server

import (
	"context"
	"net"
	"time"
)

// hangUpAfter lets the last responses and HTTP/2's GOAWAY go out.
const hangUpAfter = 500 * time.Millisecond

// hangUpListener closes its connections soon after it is closed itself.
//
// With --shutdown-send-retry-after, upstream closes it once requests have drained. It then
// waits two seconds for every connection, and logs an error for one that has only just opened.
type hangUpListener struct {
	net.Listener
	open   context.Context
	hangUp context.CancelFunc
}

func withHangUp(listener net.Listener) net.Listener {
	open, hangUp := context.WithCancel(context.Background())
	return hangUpListener{Listener: listener, open: open, hangUp: hangUp}
}

func (l hangUpListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return hangUpConn{Conn: conn, forget: context.AfterFunc(l.open, func() { _ = conn.Close() })}, nil
}

func (l hangUpListener) Close() error {
	time.AfterFunc(hangUpAfter, l.hangUp)
	return l.Listener.Close()
}

type hangUpConn struct {
	net.Conn
	forget func() bool
}

func (c hangUpConn) Close() error {
	c.forget()
	return c.Conn.Close()
}

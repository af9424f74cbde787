// Package connections bounds what callers can use before they have signed in, or without a request:
// open files, the memory of headers, and attempts to sign in.
package connections

import (
	"cmp"
	"container/list"
	"net"
	"sync"
	"sync/atomic"

	"github.com/tenantplane/tenantplane/internal/metrics"
)

const (
	// bytesPerConnection is about what an idle one takes, with TLS and HTTP/2.
	bytesPerConnection = 64 << 10
	// strangersShare is the part of the connections that those which have not signed in may keep, when there is no room.
	// With none, each new connection would close the last in the middle of its handshake.
	strangersShare = 8

	// Upstream reads a MiB of headers from anybody. Past unreadBudget over all strangers, one that has sent more than smallRequest is closed.
	unreadBudget, smallRequest = 64 << 20, 32 << 10
)

// Limit returns how many connections a process may accept. Each may need another, to a backend, and etcd needs files too.
func Limit(openFiles, memoryLimit int64) int {
	const reservedFiles = 128
	return int(max(strangersShare, min((openFiles-reservedFiles)/2, memoryLimit/4/bytesPerConnection)))
}

// Table holds the open connections. When it is full, a new one takes the place of the one that matters least.
type Table struct {
	limit   int
	signIns *signIns

	mu     sync.Mutex
	byEnds map[ends]*connection
	// Each connection is in one of these, oldest first, unless it is the server's own.
	strangers, idle list.List
	busy            map[string]*list.List // By holder.
	// unread is what strangers have sent that is not yet part of a request.
	unread int
}

// ends name a connection, in the words of an HTTP request.
type ends struct{ local, remote string }

type connection struct {
	net.Conn
	table *Table
	ends  ends
	// isKnown spares the table's lock. It is true while holder is set.
	isKnown atomic.Bool

	// The table's lock guards the rest.
	holder   holder
	requests int
	unread   int
	isClosed bool
	queue    *list.List
	place    *list.Element
	// filedUnder is the holder's name when it joined that queue.
	filedUnder string
}

// holder is who signed in on a connection last. It is zero for a stranger.
type holder struct {
	name     string
	isServer bool
}

// NewTable takes its limit from Limit.
func NewTable(limit int) *Table {
	return &Table{limit: limit, signIns: newSignIns(), byEnds: map[ends]*connection{}, busy: map[string]*list.List{}}
}

// Listen enters each connection that next accepts.
func (t *Table) Listen(next net.Listener) net.Listener { return listener{Listener: next, table: t} }

type listener struct {
	net.Listener
	table *Table
}

func (l listener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &connection{Conn: accepted, table: l.table, ends: ends{local: accepted.LocalAddr().String(), remote: accepted.RemoteAddr().String()}}
	if displaced := l.table.add(c); displaced != nil {
		metrics.ConnectionsClosed.Inc()
		_ = displaced.Close() // Its client finds out either way.
	}
	return c, nil
}

func (t *Table) add(c *connection) (displaced *connection) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.byEnds) >= t.limit {
		displaced = t.leastWanted()
	}
	t.byEnds[c.ends] = c
	t.file(c)
	return displaced
}

// leastWanted returns the oldest stranger, or the longest idle, or else the newest of whoever has most.
func (t *Table) leastWanted() *connection {
	var most *list.List
	if t.strangers.Len() < t.limit/strangersShare && t.idle.Len() == 0 {
		for _, held := range t.busy {
			if most == nil || held.Len() > most.Len() {
				most = held
			}
		}
	}
	switch {
	case most != nil:
		return most.Back().Value.(*connection)
	case t.strangers.Len() < t.limit/strangersShare && t.idle.Len() > 0:
		return t.idle.Front().Value.(*connection)
	case t.strangers.Len() > 0:
		return t.strangers.Front().Value.(*connection)
	default:
		return nil
	}
}

// file puts a connection in the queue that its state calls for.
func (t *Table) file(c *connection) {
	var queue *list.List
	switch {
	case c.isClosed, c.holder.isServer:
	case c.holder.name == "":
		queue = &t.strangers
	case c.requests == 0:
		queue = &t.idle
	default:
		if t.busy[c.holder.name] == nil {
			t.busy[c.holder.name] = list.New()
		}
		queue = t.busy[c.holder.name]
	}
	if queue == c.queue {
		return
	}
	if c.queue != nil {
		c.queue.Remove(c.place)
		if t.busy[c.filedUnder] == c.queue && c.queue.Len() == 0 {
			delete(t.busy, c.filedUnder)
		}
	}
	c.queue, c.filedUnder = queue, c.holder.name
	if queue != nil {
		c.place = queue.PushBack(c)
	}
}

// change applies edit under the table's lock. Whatever the connection had sent has by then been read as a request, or dropped.
func (c *connection) change(edit func()) {
	t := c.table
	t.mu.Lock()
	defer t.mu.Unlock()
	edit()
	t.unread, c.unread = t.unread-c.unread, 0
	c.isKnown.Store(c.holder.name != "")
	t.file(c)
}

func (c *connection) Close() error {
	c.change(func() {
		// A client that has reset the connection may already have made another from the same port.
		if c.table.byEnds[c.ends] == c {
			delete(c.table.byEnds, c.ends)
		}
		c.isClosed = true
	})
	return c.Conn.Close()
}

func (c *connection) Read(into []byte) (int, error) {
	n, err := c.Conn.Read(into)
	if n > 0 && !c.isKnown.Load() && c.isOverBudget(n) {
		metrics.ConnectionsClosed.Inc()
		return 0, cmp.Or(c.Close(), net.ErrClosed)
	}
	return n, err
}

func (c *connection) isOverBudget(more int) bool {
	t := c.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.isClosed {
		return false
	}
	t.unread, c.unread = t.unread+more, c.unread+more
	return t.unread > unreadBudget && c.unread > smallRequest
}

package harness

import (
	"io"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Link carries TCP connections to one address, and drops them when a test tells it to.
type Link struct {
	// Address is where to connect.
	Address string

	mu   sync.Mutex
	open sets.Set[net.Conn]
}

// StartLink serves until the test ends.
func StartLink(t testing.TB, target string) *Link {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	l := &Link{Address: listener.Addr().String(), open: sets.New[net.Conn]()}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go l.carry(near, target)
		}
	}()
	t.Cleanup(func() {
		assert.NoError(t, listener.Close())
		l.Drop()
	})
	return l
}

func (l *Link) carry(near net.Conn, target string) {
	defer near.Close()
	far, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer far.Close()
	l.mu.Lock()
	l.open.Insert(near)
	l.mu.Unlock()
	ended := make(chan struct{}, 2)
	for _, ends := range [][2]net.Conn{{near, far}, {far, near}} {
		go func() {
			_, _ = io.Copy(ends[0], ends[1]) // However it ends, so does the connection.
			ended <- struct{}{}
		}()
	}
	<-ended
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open.Delete(near)
}

// Drop closes the connections that are open now.
func (l *Link) Drop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for connection := range l.open {
		_ = connection.Close() // It may have closed already.
	}
}

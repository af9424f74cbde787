package harness

import (
	"context"
	"net"
	"net/http"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
)

// OverSlowLink returns the same user on HTTP/1.1 connections whose kernel buffers little, so that an answer which is not read soon blocks.
func (c *Client) OverSlowLink() *Client {
	config := rest.CopyConfig(c.Config)
	config.NextProtos = []string{"http/1.1"}
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{}).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return conn, conn.(*net.TCPConn).SetReadBuffer(16 << 10)
	}
	return NewClient(c.t, config)
}

// OnOwnConnection returns the same user on an HTTP/2 connection that nobody shares, as on another machine.
func (c *Client) OnOwnConnection() *Client {
	config := rest.CopyConfig(c.Config)
	config.Dial = (&net.Dialer{}).DialContext
	return NewClient(c.t, config)
}

// LeaveUnread sends a GET, and returns the answer's status without reading its body. It hangs up when the test ends.
func (c *Client) LeaveUnread(path string) int {
	c.t.Helper()
	response, err := c.Open(c.t.Context(), http.MethodGet, path, "") //nolint:bodyclose // The end of the context closes it.
	require.NoError(c.t, err)
	return response.StatusCode
}

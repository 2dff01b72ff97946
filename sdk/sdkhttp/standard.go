package sdkhttp

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
)

// standardTransport is [Transport] as the concrete type that libraries expect to find in
// http.DefaultTransport, and clone. A clone forgets registered protocols and keeps the dial functions, so
// those give it connections whose other end is the host.
func standardTransport() *http.Transport {
	t := &http.Transport{DialContext: dial("http"), DialTLSContext: dial("https"), DisableCompression: true}
	t.RegisterProtocol("http", Transport{})
	t.RegisterProtocol("https", Transport{})
	return t
}

func dial(scheme string) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, _, _ string) (net.Conn, error) {
		near, far := net.Pipe()
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		c := &conn{Conn: near, cancel: cancel, relayed: make(chan struct{})}
		go func() {
			defer close(c.relayed)
			defer far.Close()
			c.err = relay(ctx, far, scheme)
		}()
		return c, nil
	}
}

// relay serves one request, and tells net/http to close the connection after it.
func relay(ctx context.Context, far io.ReadWriter, scheme string) error {
	request, err := http.ReadRequest(bufio.NewReader(far))
	if err != nil {
		return err
	}
	request.URL.Scheme, request.URL.Host = scheme, request.Host
	request.Header.Del("Connection")
	response, err := Transport{}.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	response.Close = true
	return response.Write(far)
}

// conn is net/http's end of a relay.
type conn struct {
	net.Conn
	cancel  context.CancelFunc
	relayed chan struct{}
	err     error // why the relay ended, once relayed is closed
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	return n, c.explain(err)
}

func (c *conn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, c.explain(err)
}

// explain gives the relay's error in place of the end of the pipe.
func (c *conn) explain(err error) error {
	if err == nil {
		return nil
	}
	_ = c.Close() // a pipe cannot fail to close
	if c.err != nil {
		return c.err
	}
	return err
}

// Close ends the request, and waits for the relay.
func (c *conn) Close() error {
	c.cancel()
	err := c.Conn.Close()
	<-c.relayed
	return err
}

package harness

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Client is one user in one context. It never retries, follows a redirect or decompresses.
type Client struct {
	Config *rest.Config

	t      testing.TB
	http   *http.Client
	header http.Header
}

// NewClient returns a client for config.
func NewClient(t testing.TB, config *rest.Config) *Client {
	config = rest.CopyConfig(config)
	config.QPS, config.DisableCompression, config.WarningHandler = -1, true, rest.NoWarnings{}
	transport, err := rest.TransportFor(config)
	require.NoError(t, err)
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{Config: config, t: t, http: &http.Client{Transport: transport, CheckRedirect: stay}, header: http.Header{}}
}

// For returns the same client, failing another test, such as a subtest.
func (c *Client) For(t testing.TB) *Client {
	copied := *c
	copied.t = t
	return &copied
}

// In returns the same user in another context.
func (c *Client) In(s scope.Scope) *Client {
	platform, _, err := cli.SplitServerURL(c.Config.Host)
	require.NoError(c.t, err)
	moved := *c
	moved.Config = rest.CopyConfig(c.Config)
	moved.Config.Host = platform + s.Prefix()
	return &moved
}

// InProject returns the same user in a project.
func (c *Client) InProject(name string) *Client { return c.In(scope.ForProject(name)) }

// With returns a client that also sends these pairs of header name and value.
func (c *Client) With(pairs ...string) *Client {
	copied := *c
	copied.header = c.header.Clone()
	for pair := range slices.Chunk(pairs, 2) {
		copied.header.Set(pair[0], pair[1])
	}
	return &copied
}

// Kube returns client-go's typed client.
func (c *Client) Kube() *kubernetes.Clientset { return kubernetes.NewForConfigOrDie(c.Config) }

// Kubeconfig writes a file for the client.
func (c *Client) Kubeconfig() string {
	encoded, err := clientcmd.Write(cli.Kubeconfig("test", "",
		clientcmdapi.Cluster{Server: c.Config.Host, CertificateAuthorityData: c.Config.CAData, InsecureSkipTLSVerify: c.Config.Insecure},
		clientcmdapi.AuthInfo{Token: c.Config.BearerToken, ClientCertificateData: c.Config.CertData, ClientKeyData: c.Config.KeyData}))
	require.NoError(c.t, err)
	return WriteFile(c.t, "kubeconfig", string(encoded))
}

// Open sends a request whose body is YAML or JSON. A PATCH is a merge patch unless a header says otherwise.
// With a Content-Type of YAML or protobuf, the body goes as it is.
func (c *Client) Open(ctx context.Context, method, path, body string) (*http.Response, error) {
	isEncoded := slices.Contains([]string{runtime.ContentTypeYAML, runtime.ContentTypeProtobuf}, c.header.Get("Content-Type"))
	if body != "" && !isEncoded && !json.Valid([]byte(body)) {
		converted, err := yaml.YAMLToJSON([]byte(body))
		if err != nil {
			return nil, err
		}
		body = string(converted)
	}
	req, err := http.NewRequestWithContext(ctx, method, c.Config.Host+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header = c.header.Clone()
	if method == http.MethodPatch {
		req.Header.Set("Content-Type", cmp.Or(req.Header.Get("Content-Type"), "application/merge-patch+json"))
	} else if body != "" && !isEncoded {
		req.Header.Set("Content-Type", "application/json")
	}
	return c.http.Do(req)
}

// Do never fails the test, so any goroutine may call it.
func (c *Client) Do(method, path, body string) Response {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return c.DoContext(ctx, method, path, body)
}

// DoContext is Do with the caller's own deadline.
func (c *Client) DoContext(ctx context.Context, method, path, body string) Response {
	response, err := c.Open(ctx, method, path, body)
	if err != nil {
		return Response{Body: err.Error(), t: c.t}
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	if err != nil {
		return Response{Body: err.Error(), t: c.t}
	}
	return Response{Code: response.StatusCode, Header: response.Header, Body: string(content), t: c.t}
}

// Want fails the test unless the answer has this code.
func (c *Client) Want(code int, method, path, body string) Response {
	c.t.Helper()
	response := c.Do(method, path, body)
	require.Equal(c.t, code, response.Code, "%s %s%s: %.600s", method, c.Config.Host, path, response.Body)
	return response
}

// Get wants 200.
func (c *Client) Get(path string) Response {
	c.t.Helper()
	return c.Want(http.StatusOK, http.MethodGet, path, "")
}

// Create wants 201.
func (c *Client) Create(path, body string) Response {
	c.t.Helper()
	return c.Want(http.StatusCreated, http.MethodPost, path, body)
}

// Patch wants 200.
func (c *Client) Patch(path, body string) Response {
	c.t.Helper()
	return c.Want(http.StatusOK, http.MethodPatch, path, body)
}

// Delete wants 200.
func (c *Client) Delete(path string) Response {
	c.t.Helper()
	return c.Want(http.StatusOK, http.MethodDelete, path, "")
}

// Await polls a path until its answer passes a test.
func (c *Client) Await(path, what string, passes func(Response) bool) (last Response) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(25 * time.Millisecond) {
		last = c.Do(http.MethodGet, path, "")
		if passes(last) {
			return last
		}
		require.Less(c.t, time.Now(), deadline, "timed out waiting for %s at %s%s: %d %.800s", what, c.Config.Host, path, last.Code, last.Body)
	}
}

// AwaitCode polls until a path answers with a code.
func (c *Client) AwaitCode(code int, path string) Response {
	c.t.Helper()
	return c.Await(path, http.StatusText(code), func(r Response) bool { return r.Code == code })
}

// AwaitBody polls until a path's body holds some text.
func (c *Client) AwaitBody(path, text string) Response {
	c.t.Helper()
	return c.Await(path, text, func(r Response) bool { return r.Code == http.StatusOK && strings.Contains(r.Body, text) })
}

// AwaitWithout polls until a path's body lacks some text.
func (c *Client) AwaitWithout(path, text string) Response {
	c.t.Helper()
	return c.Await(path, "no "+text, func(r Response) bool { return r.Code == http.StatusOK && !strings.Contains(r.Body, text) })
}

// Package backends connects the server to aggregated APIs: where they are, whether they
// are alive, and what OpenAPI they publish.
package backends

import (
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apiserver/pkg/util/webhook"
)

// Endpoints resolves service references for APIServices, admission webhooks and
// conversion webhooks. It maps NAMESPACE/NAME to HOST:PORT, and is the value of --service-endpoint.
type Endpoints map[string]string

// ResolveEndpoint falls back to the DNS name NAME.NAMESPACE.svc.
func (e Endpoints) ResolveEndpoint(namespace, name string, port int32) (*url.URL, error) {
	if address, ok := e[namespace+"/"+name]; ok {
		return &url.URL{Scheme: "https", Host: address}, nil
	}
	return webhook.NewDefaultServiceResolver().ResolveEndpoint(namespace, name, port)
}

// Set adds one endpoint.
func (e Endpoints) Set(value string) error {
	service, address, _ := strings.Cut(value, "=")
	namespace, name, _ := strings.Cut(service, "/")
	host, port, splitErr := net.SplitHostPort(address)
	number, portErr := strconv.ParseUint(port, 10, 16)
	if len(content.IsDNS1123Label(namespace))+len(content.IsDNS1123Label(name)) > 0 ||
		splitErr != nil || host == "" || strings.ContainsAny(host, "/@ ") || portErr != nil || number == 0 {
		return fmt.Errorf("write NAMESPACE/NAME=HOST:PORT, such as %q", "billing/api=127.0.0.1:8443")
	}
	if earlier, ok := e[service]; ok && earlier != address {
		return fmt.Errorf("%s is already at %s", service, earlier)
	}
	e[service] = address
	return nil
}

// Type names the flag's value in help text.
func (Endpoints) Type() string { return "NAMESPACE/NAME=HOST:PORT" }

func (e Endpoints) String() string {
	var pairs []string
	for _, service := range slices.Sorted(maps.Keys(e)) {
		pairs = append(pairs, service+"="+e[service])
	}
	return strings.Join(pairs, ",")
}

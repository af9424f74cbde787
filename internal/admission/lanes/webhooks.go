package lanes

import (
	"bytes"
	"cmp"
	"io"
	"net/http"

	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/request"
)

// CallingFromOutside makes a request give up its lane and its turn while it calls a webhook.
func CallingFromOutside(next webhook.AuthenticationInfoResolver) webhook.AuthenticationInfoResolver {
	return waitingOutside{next: next}
}

type waitingOutside struct {
	next webhook.AuthenticationInfoResolver
}

func (w waitingOutside) ClientConfigFor(hostPort string) (*rest.Config, error) {
	return w.wrap(w.next.ClientConfigFor(hostPort))
}

func (w waitingOutside) ClientConfigForService(name, namespace string, port int) (*rest.Config, error) {
	return w.wrap(w.next.ClientConfigForService(name, namespace, port))
}

func (waitingOutside) wrap(config *rest.Config, err error) (*rest.Config, error) {
	if err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	// In this order it has its turn back before its lane, and so never waits for a turn inside one.
	config.Wrap(clients.Around(readWholeAnswer))
	config.Wrap(request.Transport)
	config.Wrap(clients.Around(stepOut))
	return config, nil
}

// readWholeAnswer reads a webhook's answer at once. Otherwise the wait for a turn would count against the webhook's
// timeout, and a tenant that kept itself busy could get past a webhook that fails open.
func readWholeAnswer(req *http.Request, next http.RoundTripper) (*http.Response, error) {
	response, err := next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}

// stepOut takes a request out of its lane during the call.
func stepOut(req *http.Request, next http.RoundTripper) (*http.Response, error) {
	switch v, _ := req.Context().Value(visitKey{}).(*visit); {
	case v == nil:
	case !v.returns:
		v.leave()
	default:
		v.moveTo(calling)
		defer func() { v.lost = cmp.Or(v.lost, v.enter()) }()
	}
	return next.RoundTrip(req)
}

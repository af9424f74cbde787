package auth

import (
	"encoding/json"
	"net/http"
	"net/url"

	"k8s.io/apimachinery/pkg/runtime"
	kubeserviceaccount "k8s.io/kubernetes/pkg/serviceaccount"

	"github.com/tenantplane/tenantplane/internal/kube/apipath"
	"github.com/tenantplane/tenantplane/internal/kube/inprocess"
	"github.com/tenantplane/tenantplane/internal/request"
)

// IsForIssuerInProject picks the requests for PointAtProjectsKeys.
func IsForIssuerInProject(req *http.Request) bool {
	return request.Scope(req.Context()).IsProject() && apipath.Parse(req.URL.Path).Kind == apipath.IssuerDescription
}

// PointAtProjectsKeys is the step that sends a verifier to the keys under the project's URL, where its service account can sign in.
func PointAtProjectsKeys(w http.ResponseWriter, req *http.Request, next request.Next) error {
	answer := inprocess.Get(req.Context(), next, req.URL.Path, runtime.ContentTypeJSON, "")
	var fields map[string]json.RawMessage
	if answer.Code == http.StatusOK && json.Unmarshal(answer.Body, &fields) == nil {
		location := url.URL{Scheme: "https", Host: req.Host, Path: request.Scope(req.Context()).Prefix() + kubeserviceaccount.JWKSPath}
		fields["jwks_uri"], _ = json.Marshal(location.String()) // These always encode.
		answer.Body, _ = json.Marshal(fields)
		answer.Header.Set("Cache-Control", "private, max-age=3600") // It now depends on the host that the client named.
	}
	answer.Replay(w)
	return nil
}

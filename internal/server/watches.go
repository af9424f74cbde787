package server

import (
	"net/http"

	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"

	"github.com/tenantplane/tenantplane/internal/request"
)

// Upstream's filters take a watch that is handed over to have ended. These make up for that.

// needsWholeChain picks the watches whose end matters to the audit log, or to the steps for backends.
func needsWholeChain(req *http.Request) bool {
	isAudited := audit.AuditContextFrom(req.Context()).GetEventLevel().GreaterOrEqual(auditinternal.LevelMetadata)
	return isAudited || request.IsForBackend(req)
}

// keepOrCountWatch counts a watch that is handed over, so that a shutdown spreads the ends of watches over
// --shutdown-watch-termination-grace-period.
func (a *assembly) keepOrCountWatch(w http.ResponseWriter, req *http.Request, next request.Next) error {
	if needsWholeChain(req) {
		return request.KeepWatch(w, req, next)
	}
	if open := a.generic.WatchRequestWaitGroup; request.Info(req.Context()).Verb == "watch" && open.Add(1) == nil {
		defer request.Finally(req.Context(), open.Done)
	}
	return next(w, req)
}

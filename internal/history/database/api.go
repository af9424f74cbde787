package database

import (
	"context"
	"errors"
	"net/http"

	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
)

// ErrNone is the answer of a server that has no database.
var ErrNone = apistatus.Errorf(http.StatusNotImplemented, "this server keeps no history: its operator can give it a database with --history-database")

// ForCaller returns an error as a tenant may see it.
func ForCaller(ctx context.Context, err error) error {
	if !errors.Is(err, ErrAway) {
		return err
	}
	klog.FromContext(ctx).V(2).Info("A request needs history", "reason", err)
	return apistatus.Errorf(http.StatusServiceUnavailable, "%s just now: try again later", ErrAway)
}

package parts

import (
	"fmt"
	"net/http"

	"k8s.io/apiserver/pkg/server/healthz"
)

// Checks returns a readiness check for each part, named part/NAME. Upstream's
// /readyz?verbose withholds reasons, so a check's name must say what is not ready.
func (l *List) Checks() []healthz.HealthChecker {
	var checks []healthz.HealthChecker
	for _, part := range l.parts {
		checks = append(checks, healthz.NamedCheck("part/"+part.Name, func(*http.Request) error { return part.check() }))
	}
	return checks
}

// Check passes once every part is ready. Until then it names the first that is not.
func (l *List) Check(*http.Request) error {
	for _, part := range l.parts {
		if err := part.check(); err != nil {
			return err
		}
	}
	return nil
}

// check leaves the cause to the log, since anybody may ask for it and it may quote a key or an address.
func (s *state) check() error {
	select {
	case <-s.ready:
		return nil
	default:
		return fmt.Errorf("waiting for part %s", s.Name)
	}
}

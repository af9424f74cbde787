package restore

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"

	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

const (
	writers = 8
	// stallFor is how long a restore waits, with nothing else to do, for a failure that may pass.
	stallFor   = 30 * time.Second
	retryAfter = 250 * time.Millisecond
	pollEvery  = 10 * time.Millisecond
)

var errStillGoing = errors.New("an object of its name is still being deleted")

// apply carries a plan out, and calls finished once for each step. A step that fails gets another try whenever others have succeeded.
// It fails only if the whole plan must be tried again later.
func (p *plan) apply(ctx context.Context, w writer, finished func(*step)) error {
	var pending []*step
	for _, s := range p.steps {
		if s.writes() || s.action == tenantplane.ActionDelete {
			pending = append(pending, s)
		} else {
			finished(s)
		}
	}
	for progressed := time.Now(); len(pending) > 0; {
		failures := p.round(ctx, w, pending, finished)
		isStalled := len(failures) == len(pending)
		pending = slices.DeleteFunc(pending, func(s *step) bool { return failures[s] == nil })
		all := slices.Collect(maps.Values(failures))
		if at := slices.IndexFunc(all, func(err error) bool { return errors.Is(err, database.ErrAway) }); at >= 0 {
			return all[at]
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case !isStalled:
			progressed = time.Now()
		case slices.ContainsFunc(all, mayPass) && time.Since(progressed) < stallFor:
			time.Sleep(retryAfter)
		default:
			for _, s := range pending {
				s.action, s.reason = tenantplane.ActionFail, failures[s].Error()
				finished(s)
			}
			return nil
		}
	}
	return nil
}

func mayPass(err error) bool {
	var status apierrors.APIStatus
	if errors.As(err, &status) {
		code := status.Status().Code
		return code == http.StatusConflict || code == http.StatusTooManyRequests || code >= http.StatusInternalServerError && code != http.StatusInsufficientStorage
	}
	return errors.Is(err, errStillGoing) || errors.Is(err, objects.ErrMayPass)
}

// round tries each step once, a stage at a time.
func (p *plan) round(ctx context.Context, w writer, steps []*step, finished func(*step)) map[*step]error {
	failures := map[*step]error{}
	for len(steps) > 0 && ctx.Err() == nil {
		end := slices.IndexFunc(steps, func(s *step) bool { return s.stage() != steps[0].stage() })
		if end < 0 {
			end = len(steps)
		}
		together, errs := steps[:end], make([]error, end)
		workqueue.ParallelizeUntil(ctx, writers, end, func(i int) {
			errs[i] = p.carryOut(ctx, w, together[i])
			if errs[i] == nil {
				finished(together[i])
			}
		})
		for i, err := range errs {
			if err != nil {
				failures[together[i]] = err
			}
		}
		steps = steps[end:]
	}
	return failures
}

// carryOut looks at the object again, which somebody else may have changed since the plan was made.
func (p *plan) carryOut(ctx context.Context, w writer, s *step) error {
	if s.version == nil {
		return p.prune(ctx, w, s)
	}
	c, err := p.compare(ctx, s)
	if err != nil || c.action == "" {
		return err
	}
	if err := cmp.Or(c.ownerIsGone, p.fitVersion(ctx, s, c.wanted)); err != nil {
		return err
	}
	if c.action == tenantplane.ActionReplace {
		if err := w.remove(ctx, s.at, c.wanted.GroupVersionKind().Version, c.present.GetUID()); err != nil {
			return err
		}
	}
	if c.action != tenantplane.ActionUpdate && p.Source.Mirror.Get(s.key) != nil {
		return errStillGoing
	}
	if err := w.put(ctx, s.at, c.wanted); err != nil || s.at.Resource != kinds.CRDs {
		return err
	}
	// Its objects come next. If it never is established, each of them says so.
	_ = until(ctx, func() bool {
		return p.served(ctx, s.at).Resolve(schema.ParseGroupResource(s.at.Name).WithVersion("")).IsListed
	})
	return nil
}

// until waits for something that the server does within moments.
func until(ctx context.Context, isSo func() bool) error {
	return wait.PollUntilContextTimeout(ctx, pollEvery, stallFor, true, func(context.Context) (bool, error) { return isSo(), nil })
}

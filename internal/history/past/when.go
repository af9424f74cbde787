package past

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sort"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/history/words"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

func outOfReach(format string, args ...any) error {
	return apistatus.Errorf(http.StatusGone, format, args...)
}

// revisionAt returns the revision that a moment's name stands for. present is the latest that it may be.
func (p Past) revisionAt(ctx context.Context, tenant database.Tenant, at string, present int64) (int64, error) {
	at = strings.TrimSpace(at)
	if number, isRevision := strings.CutPrefix(at, tenantplane.RevisionPrefix); isRevision {
		revision, err := strconv.ParseInt(number, 10, 64)
		if err != nil || revision <= 0 || revision > present {
			return 0, apierrors.NewBadRequest(fmt.Sprintf("%q is no revision that the server has reached", number))
		}
		return revision, nil
	}
	when, refusal := words.ParseTime(at, time.Now())
	if refusal == nil {
		return p.revisionAtTime(ctx, tenant, database.TimeOf(when), present)
	}
	id, isID := database.ParseID(at)
	if !isID || errors.Is(refusal, words.ErrUnclearTime) {
		return 0, apierrors.NewBadRequest(refusal.Error() + ", or the ID of an activity")
	}
	switch entry, err := p.DB.Entry(ctx, tenant, id); {
	case err != nil:
		return 0, err
	case entry == nil:
		return 0, apierrors.NewBadRequest(fmt.Sprintf("%s has no activity with the ID %s", tenant.Scope(), id))
	case entry.Revision == 0:
		return 0, outOfReach("the activity %s was undone when the server's database was restored", id)
	default:
		return min(entry.Revision-1, present), nil
	}
}

// revisionAtTime returns the one just before the tenant's first change after a time.
func (p Past) revisionAtTime(ctx context.Context, tenant database.Tenant, when database.Time, present int64) (_ int64, failure error) {
	account, accountErr := p.DB.Account(ctx, tenant.UID)
	gaps, gapsErr := p.DB.Gaps(ctx)
	switch err := cmp.Or(accountErr, gapsErr); {
	case err != nil:
		return 0, err
	case len(gaps) > 0 && when < gaps[0].Last.Time:
		return 0, gapRefusal(gaps[0])
	case when < account.Floor.Time:
		return 0, floorRefusal(account)
	}
	var next *database.Change
	sort.Search(int(present), func(after int) bool {
		change, err := p.DB.NextChange(ctx, tenant.UID, int64(after))
		failure = cmp.Or(failure, err)
		isLater := change == nil || change.Time > when
		if isLater {
			next = change
		}
		return isLater
	})
	switch {
	case failure != nil, next == nil:
		return present, failure
	case next.Earliest < when:
		return 0, outOfReach("history has a gap in its times: it has the changes made between %s and %s, but no replica recorded when each was made; "+
			"give a time outside those, or the ID of an activity", next.Earliest, roundedUp(next.Time))
	default:
		return min(next.Revision-1, present), nil
	}
}

// roundedUp is for a message, which shows whole seconds. The time that it shows must work.
func roundedUp(t database.Time) database.Time { return database.TimeOf(t.Go().Add(time.Second)) }

func gapRefusal(gap database.Gap) error {
	end := roundedUp(gap.Last.Time)
	if gap.IsStart() {
		return outOfReach("the server has kept history only since %s", end)
	}
	return outOfReach("history has a gap from %s to %s, and nothing can be rebuilt across it: give a later time", gap.After.Time, end)
}

func floorRefusal(account database.Account) error {
	return outOfReach("the old values of %s reach back only to %s: earlier ones have expired, were over its limit, or have been erased",
		account.Scope(), roundedUp(account.Floor.Time))
}

// CheckReach refuses a tenant's past at one revision, unless every change from there up to another is kept.
func CheckReach(account database.Account, gaps []database.Gap, revision, upTo int64) error {
	for _, gap := range gaps {
		if revision < gap.Last.Revision && gap.After.Revision < upTo {
			return gapRefusal(gap)
		}
	}
	if revision < account.Floor.Revision {
		return floorRefusal(account)
	}
	return nil
}

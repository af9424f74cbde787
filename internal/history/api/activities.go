package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apiserver/pkg/warning"

	"github.com/tenantplane/tenantplane/internal/customers/computed"
	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/history/past"
	"github.com/tenantplane/tenantplane/internal/history/recorder"
	"github.com/tenantplane/tenantplane/internal/history/words"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

const maxPage, maxFilters = 500, 20

// The fields that are not columns.
const sinceField, afterField = "since", "after"

var columnsByField = map[string]database.Column{
	"actor": database.Actor, "verb": database.Verb, "project": database.Project,
	"target.resource": database.Resource, "target.namespace": database.Namespace, "target.name": database.Name,
}

// AddFields tells a scheme which fields a list of activities can select on.
func AddFields(scheme *runtime.Scheme) error {
	return scheme.AddFieldLabelConversionFunc(tenantplane.SchemeGroupVersion.WithKind("Activity"), func(field, value string) (string, string, error) {
		if columnsByField[field] == "" && field != sinceField && field != afterField && field != metav1.ObjectNameField {
			return "", "", fmt.Errorf("activities have no field %q: use %s, %s or %s", field, strings.Join(slices.Sorted(maps.Keys(columnsByField)), ", "), sinceField, afterField)
		}
		return field, value, nil
	})
}

// queryOf refuses what it cannot do, and never passes over a part of a selector.
func queryOf(ctx context.Context, selector fields.Selector) (q database.Query, _ error) {
	terms := cmp.Or(selector, fields.Everything()).Requirements()
	if len(terms) > maxFilters {
		return q, fmt.Errorf("a selector may have %d terms", maxFilters)
	}
	for _, term := range terms {
		column, isNegated := columnsByField[term.Field], term.Operator == selection.NotEquals
		id, isID := database.ParseID(term.Value)
		switch {
		case column == database.Resource:
			// One that the server does not know may have had a definition once.
			if resource, err := past.ResourceNamed(term.Value, request.Resources(ctx), nil); err == nil {
				term.Value = resource.String()
			} else {
				warning.AddWarning(ctx, "", fmt.Sprintf("no kind that is served here is named %q, so that was taken as a full name", database.Text(term.Value)))
			}
			fallthrough
		case column != "":
			q.Filters = append(q.Filters, database.Filter{Column: column, Value: term.Value, IsNegated: isNegated})
		case isNegated:
			return q, fmt.Errorf("%s takes only =", term.Field)
		case term.Field == sinceField:
			since, err := words.ParseTime(term.Value, time.Now())
			if err != nil {
				return q, err
			}
			q.Since = max(q.Since, database.TimeOf(since))
		case !isID:
			return q, fmt.Errorf("%q is not the ID of an activity", term.Value)
		case term.Field == afterField:
			q.After = max(q.After, id)
		default:
			q.After, q.Before = max(q.After, id-1), min(cmp.Or(q.Before, id+1), id+1)
		}
	}
	return q, nil
}

// syncToRead lets the caller read what is there while the disk is full.
func (a *API) syncToRead(ctx context.Context) error {
	_, err := a.Sync(ctx)
	if errors.Is(err, recorder.ErrNoRoom) {
		warning.AddWarning(ctx, "", "the latest activity is missing, because the server's disk is nearly full")
		return nil
	}
	return err
}

func (a *API) listActivities(ctx context.Context, options *metainternalversion.ListOptions) (*tenantplane.ActivityList, error) {
	list, pages := &tenantplane.ActivityList{Items: []tenantplane.Activity{}}, request.From(ctx).Pages
	q, err := queryOf(ctx, options.FieldSelector)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if request.Tenant(ctx) == nil || !cmp.Or(options.LabelSelector, labels.Everything()).Matches(labels.Set{}) {
		return list, nil
	}
	token := options.Continue
	q.Tenant, q.Limit = a.Of(request.Tenant(ctx)), maxPage
	if pages != nil {
		token = cmp.Or(pages.After, token)
	} else if options.Limit > 0 {
		q.Limit = int(min(options.Limit, maxPage))
	}
	before, isID := database.ParseID(token)
	switch {
	case isID:
		q.Before = min(cmp.Or(q.Before, before), before)
	case token != "":
		return nil, apierrors.NewBadRequest("continue is not from an earlier page")
	default:
		err = a.syncToRead(ctx)
	}
	var entries []database.Entry
	// A filter may find nothing in a long stretch.
	for isFirst := true; err == nil && len(entries) == 0 && (isFirst || q.Before != 0 && pages != nil); isFirst = false {
		entries, q.Before, err = a.DB.Entries(ctx, q)
	}
	if err != nil {
		return nil, err
	}
	if q.Before != 0 && pages != nil {
		pages.After, pages.HasMore = q.Before.String(), true
	} else if q.Before != 0 {
		list.Continue = q.Before.String()
	}
	list.Items, err = a.activitiesOf(ctx, q.Tenant, entries)
	return list, err
}

func (a *API) activitiesOf(ctx context.Context, reader database.Tenant, entries []database.Entry) ([]tenantplane.Activity, error) {
	if err := computed.MakeRoom(ctx, len(entries)); err != nil {
		return nil, err
	}
	items := make([]tenantplane.Activity, len(entries))
	// A page often has many entries of one cause. They follow each other.
	var lastCause database.Cause
	var deletion database.ID
	for i, e := range entries {
		items[i] = activityOf(e)
		cause := e.Details.Cause
		if cause.UID == "" {
			continue
		}
		if cause != lastCause {
			var err error
			deletion, err = a.DB.DeletionOf(ctx, e, reader.UID)
			if err != nil {
				return nil, err
			}
		}
		items[i].Cause, lastCause = &tenantplane.Cause{Kind: cause.Kind, Name: cause.Name}, cause
		if deletion != 0 {
			items[i].Cause.Activity = deletion.String()
		}
	}
	return items, nil
}

func activityOf(e database.Entry) tenantplane.Activity {
	d := e.Details
	item := tenantplane.Activity{
		ObjectMeta: metav1.ObjectMeta{Name: e.ID.String(), CreationTimestamp: metav1.NewTime(e.Time.Go())},
		Project:    e.Tenant.Name, Time: metav1.NewMicroTime(e.Time.Go()), LastTime: metav1.NewMicroTime(e.LastTime.Go()), Count: e.Count,
		Verb: e.Verb, Refused: d.IsRefused, Paths: d.Paths, Grant: d.Grant, Restore: d.Restore, Summary: d.IsSummary,
		Target: tenantplane.Target{Resource: e.Resource, Subresource: d.Subresource, Namespace: e.Namespace, Name: e.Name},
	}
	if e.Actor != "" {
		item.Actor = &tenantplane.Actor{Name: e.Actor, Impersonator: d.Impersonator, Provider: d.Provider, Client: d.Client}
	}
	return item
}

func (a *API) entry(ctx context.Context, name string) (*database.Entry, database.Tenant, error) {
	tenant, err := a.tenant(ctx)
	if err != nil {
		return nil, tenant, err
	}
	id, _ := database.ParseID(name) // Nothing has a bad one.
	entry, err := a.DB.Entry(ctx, tenant, id)
	if entry == nil {
		return nil, tenant, cmp.Or[error](err, apierrors.NewNotFound(kinds.Activities, name))
	}
	return entry, tenant, nil
}

func (a *API) getActivity(ctx context.Context, name string) (*tenantplane.Activity, error) {
	if err := a.syncToRead(ctx); err != nil {
		return nil, err
	}
	entry, reader, err := a.entry(ctx, name)
	if err != nil {
		return nil, err
	}
	items, err := a.activitiesOf(ctx, reader, []database.Entry{*entry})
	if err != nil {
		return nil, err
	}
	return &items[0], nil
}

func (a *API) getDifference(ctx context.Context, name string) (*tenantplane.Difference, error) {
	entry, _, err := a.entry(ctx, name)
	if err != nil {
		return nil, err
	}
	return a.Difference(ctx, a.Access, entry)
}

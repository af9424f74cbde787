package lifecycle

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
)

// writes records what a tenantWriter sends.
type writes []string

func (w *writes) Patch(_ context.Context, _ string, _ types.PatchType, patch []byte, _ metav1.PatchOptions, _ ...string) (*resourcemanager.Project, error) {
	*w = append(*w, string(patch))
	return &resourcemanager.Project{}, nil
}

func (w *writes) UpdateStatus(_ context.Context, project *resourcemanager.Project, _ metav1.UpdateOptions) (*resourcemanager.Project, error) {
	last := project.Status.Conditions[len(project.Status.Conditions)-1]
	*w = append(*w, last.Reason)
	return project, nil
}

func writerOf(phase tenants.Phase, to *writes) tenantWriter[*resourcemanager.Project] {
	project := tenantstest.Project("web", "acme", phase)
	return tenantWriter[*resourcemanager.Project]{
		client: to, object: project, conditions: &project.Status.Conditions, finalizer: tenants.ProjectFinalizer,
		summarize: func(context.Context) (bool, error) { return false, nil },
	}
}

func TestSetUp(t *testing.T) {
	const record = `{"metadata":{"annotations":{"tenantplane.io/initialized":"web-uid"}}}`
	for name, test := range map[string]struct {
		phase   tenants.Phase
		failure error
		want    writes
	}{
		"new":                     {phase: tenants.Initializing, want: writes{"initialize", record, "Ready"}},
		"new, and it fails":       {phase: tenants.Initializing, failure: errors.New("no"), want: writes{"initialize", "SetupFailed"}},
		"its template fails":      {phase: tenants.Initializing, failure: controllers.CostlyError{Err: errors.New("no")}, want: writes{"initialize", "TemplateFailed"}},
		"it has been served once": {phase: tenants.NotReady, want: writes{"Ready"}},
	} {
		var got writes
		err := writerOf(test.phase, &got).setUp(t.Context(), func() error {
			got = append(got, "initialize")
			return test.failure
		})
		require.ErrorIs(t, err, test.failure, name)
		assert.Equal(t, test.want, got, name)
	}
}

func TestTheFinalizerGoesOnlyOnceNothingIsLeft(t *testing.T) {
	const started, waiting = resourcemanager.ReasonCleanupStarted, resourcemanager.ReasonCleanupAwaitingCompletion
	for outcome, want := range map[error]writes{
		nil:                       {started, resourcemanager.ReasonCleanupComplete, `{"metadata":{"finalizers":[]}}`},
		controllers.ErrUnfinished: {started},
		controllers.ErrWaiting:    {started, waiting},
		errors.New("no"):          {started, waiting},
	} {
		var got writes
		require.ErrorIs(t, writerOf(tenants.Terminating, &got).cleanUp(t.Context(), func() ([]string, error) { return nil, outcome }), outcome)
		assert.Equal(t, want, got, outcome)
	}
}

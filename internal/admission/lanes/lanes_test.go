package lanes

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/namespace"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// plugin stands for upstream's. It hands upstream's own matcher to the request, for as long as that is in the lane.
type plugin struct {
	*admission.Handler
	matcher *namespace.Matcher
}

type attributes struct {
	admission.Attributes
	// webhook, if set, is called first, as upstream calls one.
	webhook call
	inside  func(*namespace.Matcher)
}

type call func()

func (c call) RoundTrip(*http.Request) (*http.Response, error) {
	c()
	return nil, nil
}

func (p plugin) Admit(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	if hook := a.(attributes).webhook; hook != nil {
		_, _ = stepOut((&http.Request{}).WithContext(ctx), hook) //nolint:bodyclose // There is no response.
	}
	a.(attributes).inside(p.matcher)
	return nil
}

func (p plugin) Validate(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	return p.Admit(ctx, a, o)
}

var inTeam = admission.NewAttributesRecord(nil, nil, schema.GroupVersionKind{}, "team", "x", kinds.Secrets.WithVersion("v1"), "", admission.Create, nil, false, nil)

// teamOf gives the project COLOUR or COLOUR-N a namespace of that colour. Three names are special.
func teamOf(ctx context.Context, name string) (*corev1.Namespace, error) {
	s := request.Scope(ctx)
	colour, _, _ := strings.Cut(s.Name, "-")
	switch colour {
	case "missing":
		return nil, apierrors.NewNotFound(kinds.Namespaces, name)
	case "unlabelled":
		return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, nil
	case "unreadable":
		return nil, errors.New("storage is away")
	}
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"colour": colour, "project": s.Name}}}, nil
}

// newLanes has one webhook, which selects on the label "colour". The platform's own namespace "team" is grey.
func newLanes(t *testing.T) *Lanes {
	grey := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "team", Labels: map[string]string{"colour": "grey"}}}
	client := fake.NewSimpleClientset(grey)
	factory := informers.NewSharedInformerFactory(client, 0)
	require.NoError(t, factory.Core().V1().Namespaces().Informer().GetStore().Add(grey))
	require.NoError(t, factory.Admissionregistration().V1().MutatingWebhookConfigurations().Informer().GetStore().Add(
		&registrationv1.MutatingWebhookConfiguration{Webhooks: []registrationv1.MutatingWebhook{
			{NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"colour": "red"}}},
		}}))
	l, err := New(func(from Sources) (admission.Interface, error) {
		return plugin{matcher: &namespace.Matcher{NamespaceLister: from.Informers.Core().V1().Namespaces().Lister(), Client: from.Client}}, nil
	}, Sources{Informers: factory, Client: client}, teamOf)
	require.NoError(t, err)
	return l
}

func colourSeenBy(matcher *namespace.Matcher) string {
	labels, err := matcher.GetNamespaceLabels(inTeam)
	if apierrors.IsNotFound(err) {
		return "none"
	}
	return labels["colour"]
}

func admit(ctx context.Context, l *Lanes, project string, inside func(*namespace.Matcher)) error {
	return l.Admit(scope.WithScope(ctx, scope.ForProject(project)), attributes{Attributes: inTeam, inside: inside}, nil)
}

// together admits a request in each project, all at once, and calls meanwhile when all are in.
// It returns the colour that each saw as it left.
func together(t *testing.T, l *Lanes, projects []string, meanwhile func()) (colours []string) {
	if len(projects) == 0 {
		meanwhile()
		return nil
	}
	require.NoError(t, admit(t.Context(), l, projects[0], func(matcher *namespace.Matcher) {
		later := together(t, l, projects[1:], meanwhile)
		colours = append([]string{colourSeenBy(matcher)}, later...)
	}))
	return colours
}

func TestEachRequestIsMatchedAgainstItsOwnNamespace(t *testing.T) {
	for name, test := range map[string]struct {
		projects, want []string
		lanes          int
	}{
		"not against the platform's":            {projects: []string{"red"}, want: []string{"red"}, lanes: 1},
		"namespaces that differ are kept apart": {projects: []string{"red", "blue"}, want: []string{"red", "blue"}, lanes: 2},
		"those that agree on what selectors read share a lane": {
			projects: []string{"red-1", "blue", "red-2"}, want: []string{"red", "blue", "red"}, lanes: 2,
		},
		"a missing one borrows nobody's labels":   {projects: []string{"red", "missing"}, want: []string{"red", "none"}, lanes: 2},
		"and is not taken for one with no labels": {projects: []string{"missing", "unlabelled"}, want: []string{"none", ""}, lanes: 2},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLanes(t)
			assert.Equal(t, test.want, together(t, l, test.projects, func() {}))
			assert.Len(t, l.lanes, test.lanes)
			for _, lane := range l.lanes {
				assert.Empty(t, lane.visits, "nothing is kept once the requests have left")
			}
		})
	}
}

func TestAPolicysNamespaceObjectIsWhole(t *testing.T) {
	ctx := scope.WithScope(t.Context(), scope.ForProject("red-1"))
	var seen *corev1.Namespace
	var err error
	inside := func(matcher *namespace.Matcher) { seen, err = matcher.GetNamespace(ctx, "team") }
	require.NoError(t, newLanes(t).Validate(ctx, attributes{Attributes: inTeam, inside: inside}, nil))
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"colour": "red", "project": "red-1"}, seen.Labels)
}

func TestANamespaceThatCannotBeReadRefusesTheRequest(t *testing.T) {
	require.ErrorContains(t, admit(t.Context(), newLanes(t), "unreadable", func(*namespace.Matcher) {}), "storage is away")
}

func TestARequestWaitsWhileEveryLaneIsTaken(t *testing.T) {
	l := newLanes(t)
	var crowd []string
	for i := range maxLanes {
		crowd = append(crowd, fmt.Sprint("shade", i))
	}
	synctest.Test(t, func(t *testing.T) {
		seen := make(chan string, 2)
		look := func(matcher *namespace.Matcher) { seen <- colourSeenBy(matcher) }
		together(t, l, crowd, func() {
			go func() { assert.NoError(t, admit(t.Context(), l, "red", look)) }()
			synctest.Wait()
			assert.Empty(t, seen, "it got in")

			gone, hangUp := context.WithCancel(t.Context())
			hangUp()
			err := admit(gone, l, "blue", look)
			assert.True(t, apierrors.IsServiceUnavailable(err), "a caller who gave up got %v", err)
		})
		assert.Equal(t, "red", <-seen)
	})
}

func TestARequestLeavesItsLaneToOthersWhileItCallsAWebhook(t *testing.T) {
	l := newLanes(t)
	synctest.Test(t, func(t *testing.T) {
		answered := make(chan struct{})
		var requests sync.WaitGroup
		for i := range 3 * maxLanes {
			colour := fmt.Sprint("shade", i)
			requests.Go(func() {
				assert.NoError(t, l.Admit(scope.WithScope(t.Context(), scope.ForProject(colour)), attributes{
					Attributes: inTeam, webhook: func() { <-answered },
					inside: func(matcher *namespace.Matcher) {
						time.Sleep(time.Millisecond) // Those that share its lane are coming back too.
						assert.Equal(t, colour, colourSeenBy(matcher), "for the next webhook's selector")
					},
				}, nil))
			})
			synctest.Wait()
		}
		assert.Equal(t, []string{"red"}, together(t, l, []string{"red"}, func() {}))
		close(answered)
		requests.Wait()
	})
}

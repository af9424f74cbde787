package allprojects

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

// twoProjects has a ConfigMap of one name in each.
type twoProjects struct {
	asked  []scope.Scope
	events *watch.FakeWatcher
}

func settingsIn(project string) corev1.ConfigMap {
	return corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a|b", Annotations: map[string]string{scope.ProjectAnnotation: project}}}
}

func (c *twoProjects) List(ctx context.Context, _ metav1.ListOptions) (*corev1.ConfigMapList, error) {
	s, _ := scope.From(ctx)
	c.asked = append(c.asked, s)
	return &corev1.ConfigMapList{Items: []corev1.ConfigMap{settingsIn("web"), settingsIn("shop")}}, nil
}

func (c *twoProjects) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return c.events, nil
}

func TestAListKeepsProjectsApart(t *testing.T) {
	client := &twoProjects{}
	list, err := ListWatch(client).ListWithContext(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	assert.Equal(t, []scope.Scope{scope.ForAllProjects()}, client.asked)
	for i, want := range []string{"web", "shop"} {
		project, name := SplitName(list.(*corev1.ConfigMapList).Items[i].Name)
		assert.Equal(t, [2]string{want, "a|b"}, [2]string{project, name})
	}
}

func TestAWatchRenamesAllButBookmarksAndStopsItsSource(t *testing.T) {
	client := &twoProjects{events: watch.NewFakeWithChanSize(3, false)}
	client.events.Add(new(settingsIn("web")))
	client.events.Action(watch.Bookmark, &corev1.ConfigMap{})
	client.events.Add(new(settingsIn("unread")))
	renamed, err := ListWatch(client).WatchWithContext(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	for _, want := range []string{"web|a|b", ""} {
		assert.Equal(t, want, (<-renamed.ResultChan()).Object.(*corev1.ConfigMap).Name)
	}
	renamed.Stop()
	assert.Eventually(t, client.events.IsStopped, time.Minute, time.Millisecond)
}

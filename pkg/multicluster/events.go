package multicluster

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/recorder"

	"github.com/tenantplane/tenantplane/pkg/allprojects"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// broadcasters are client-go's two, one for each API of Events, for all projects.
//
// An Event travels through them with its project joined to the name of whoever reports it. They count repeats by that name,
// so two projects' Events are never taken for one. The sinks take the project off again.
type broadcasters struct {
	ctx  context.Context
	stop context.CancelFunc
	core func() record.EventBroadcaster
	v1   func() events.EventBroadcaster
}

func newBroadcasters(platform *rest.Config) (*broadcasters, error) {
	routed, err := kubernetes.NewForConfig(scope.RouteByContext(platform))
	b := &broadcasters{}
	b.ctx, b.stop = context.WithCancel(context.Background())
	b.core = sync.OnceValue(func() record.EventBroadcaster {
		broadcaster := record.NewBroadcaster(record.WithContext(b.ctx))
		broadcaster.StartRecordingToSink(coreSink{ctx: b.ctx, routed: routed})
		return broadcaster
	})
	b.v1 = sync.OnceValue(func() events.EventBroadcaster {
		broadcaster := events.NewBroadcaster(sink{routed: routed})
		utilruntime.HandleError(broadcaster.StartRecordingToSinkWithContext(b.ctx))
		return broadcaster
	})
	return b, err
}

func (b *broadcasters) coreRecorder(scheme *runtime.Scheme, project, name string) record.EventRecorder {
	return b.core().NewRecorder(scheme, corev1.EventSource{Component: allprojects.JoinName(project, name)})
}

func (b *broadcasters) recorder(scheme *runtime.Scheme, project, name string) recorder.EventRecorder {
	return b.v1().NewRecorder(scheme, allprojects.JoinName(project, name)).(recorder.EventRecorder)
}

// sendTo makes one request in the project that an Event's reporters are joined to. What comes back is joined again.
func sendTo[Event interface{ DeepCopy() Event }](
	ctx context.Context, event Event, reportersOf func(Event) []*string, send func(context.Context, Event) (Event, error),
) (Event, error) {
	own := event.DeepCopy()
	project, _ := allprojects.SplitName(*reportersOf(own)[0])
	for _, reporter := range reportersOf(own) {
		_, *reporter = allprojects.SplitName(*reporter)
	}
	stored, err := send(scope.WithScope(ctx, scope.ForProject(project)), own)
	if err == nil {
		for _, reporter := range reportersOf(stored) {
			*reporter = allprojects.JoinName(project, *reporter)
		}
	}
	return stored, err
}

type coreSink struct {
	ctx    context.Context
	routed kubernetes.Interface
}

func coreReporters(e *corev1.Event) []*string {
	return []*string{&e.Source.Component, &e.ReportingController}
}

func (s coreSink) Create(event *corev1.Event) (*corev1.Event, error) {
	return sendTo(s.ctx, event, coreReporters, func(ctx context.Context, e *corev1.Event) (*corev1.Event, error) {
		return s.routed.CoreV1().Events(e.Namespace).Create(ctx, e, metav1.CreateOptions{})
	})
}

func (s coreSink) Update(event *corev1.Event) (*corev1.Event, error) {
	return sendTo(s.ctx, event, coreReporters, func(ctx context.Context, e *corev1.Event) (*corev1.Event, error) {
		return s.routed.CoreV1().Events(e.Namespace).Update(ctx, e, metav1.UpdateOptions{})
	})
}

func (s coreSink) Patch(event *corev1.Event, patch []byte) (*corev1.Event, error) {
	return sendTo(s.ctx, event, coreReporters, func(ctx context.Context, e *corev1.Event) (*corev1.Event, error) {
		return s.routed.CoreV1().Events(e.Namespace).Patch(ctx, e.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
	})
}

type sink struct{ routed kubernetes.Interface }

func reporters(e *eventsv1.Event) []*string {
	return []*string{&e.ReportingController, &e.ReportingInstance}
}

func (s sink) Create(ctx context.Context, event *eventsv1.Event) (*eventsv1.Event, error) {
	return sendTo(ctx, event, reporters, func(ctx context.Context, e *eventsv1.Event) (*eventsv1.Event, error) {
		return s.routed.EventsV1().Events(e.Namespace).Create(ctx, e, metav1.CreateOptions{})
	})
}

func (s sink) Update(ctx context.Context, event *eventsv1.Event) (*eventsv1.Event, error) {
	return sendTo(ctx, event, reporters, func(ctx context.Context, e *eventsv1.Event) (*eventsv1.Event, error) {
		return s.routed.EventsV1().Events(e.Namespace).Update(ctx, e, metav1.UpdateOptions{})
	})
}

func (s sink) Patch(ctx context.Context, event *eventsv1.Event, patch []byte) (*eventsv1.Event, error) {
	return sendTo(ctx, event, reporters, func(ctx context.Context, e *eventsv1.Event) (*eventsv1.Event, error) {
		return s.routed.EventsV1().Events(e.Namespace).Patch(ctx, e.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
	})
}

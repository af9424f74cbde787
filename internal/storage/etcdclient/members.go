package etcdclient

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/metrics"
)

const (
	askMembersEvery = time.Second
	statusTimeout   = 2 * time.Second
)

// Members asks each of etcd's endpoints how it is. It keeps the client away from those that hang, and those that cannot be trusted.
type Members struct {
	client       *clientv3.Client
	assumedQuota int64
	// connections has one for each endpoint that the flag names.
	connections map[string]*grpc.ClientConn
	space       atomic.Pointer[Space]
	// refused are the endpoints that have been logged as unsound.
	refused sets.Set[string]
	// clusterID is that of the members in use.
	clusterID uint64
}

// NewMembers takes the quota to assume for a member that does not say. The caller closes it.
func NewMembers(client *clientv3.Client, assumedQuota int64) (*Members, error) {
	m := &Members{client: client, assumedQuota: assumedQuota, connections: map[string]*grpc.ClientConn{}, refused: sets.New[string]()}
	m.space.Store(&Space{Quota: assumedQuota})
	for endpoint := range sets.New(client.Endpoints()...) {
		connection, err := client.Dial(endpoint)
		if err != nil {
			m.Close()
			return nil, fmt.Errorf("etcd at %s: %w", endpoint, err)
		}
		m.connections[endpoint] = connection
	}
	return m, nil
}

// Close lets go of the connections.
func (m *Members) Close() {
	for _, connection := range m.connections {
		_ = connection.Close() // Nothing is waiting to be sent.
	}
}

// Space returns that of the fullest member, as last measured.
func (m *Members) Space() Space { return *m.space.Load() }

// CheckAtStart waits until some member answers. It refuses the cluster if any that answers is unsound.
func (m *Members) CheckAtStart(ctx context.Context) error {
	for {
		statuses, unreached := m.ask(ctx)
		if len(statuses) > 0 {
			sound, unsound := soundOf(statuses)
			m.use(sound)
			return errors.Join(append(slices.Collect(maps.Values(unsound)), checkOneCluster(statuses))...)
		}
		select {
		case <-time.After(askMembersEvery / 10):
		case <-ctx.Done():
			return fmt.Errorf("cannot reach etcd at %v: %w: %s", m.client.Endpoints(), ctx.Err(), unreached.Error())
		}
	}
}

// Run calls measured after each round, until ctx ends. It fails if the only members that answer are unsound.
func (m *Members) Run(ctx context.Context, measured func(Space)) error {
	return wait.PollUntilContextCancel(ctx, askMembersEvery, true, func(ctx context.Context) (bool, error) {
		statuses, _ := m.ask(ctx) // The mirror reports an etcd that is away.
		sound, unsound := soundOf(statuses)
		m.leaveOutOtherClusters(sound, unsound)
		for endpoint, reason := range unsound {
			if len(sound) == 0 {
				return false, reason
			}
			if !m.refused.Has(endpoint) {
				klog.FromContext(ctx).Error(reason, "A member of etcd will not be used")
				m.refused.Insert(endpoint)
			}
		}
		m.use(sound)
		measured(m.Space())
		return false, nil
	})
}

// statuses are by endpoint.
type statuses map[string]*etcdserverpb.StatusResponse

func (m *Members) ask(ctx context.Context) (_ statuses, unreached error) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	answers := statuses{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for endpoint, connection := range m.connections {
		asking.Go(func() {
			status, err := etcdserverpb.NewMaintenanceClient(connection).Status(ctx, &etcdserverpb.StatusRequest{})
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				answers[endpoint] = status
			} else {
				unreached = err
			}
		})
	}
	asking.Wait()
	return answers, unreached
}

// use points the client at the members that have a leader. If there is none, it leaves things as they are.
func (m *Members) use(sound statuses) {
	var usable []string
	var fullest Space
	for endpoint, status := range sound {
		if status.Leader != 0 {
			usable, m.clusterID = append(usable, endpoint), status.Header.ClusterId
		}
		if space := SpaceOf(status, m.assumedQuota); fullest.Quota == 0 || space.Quota-space.InUse < fullest.Quota-fullest.InUse {
			fullest = space
		}
	}
	if len(sound) > 0 {
		m.space.Store(&fullest)
		metrics.EtcdSize.Set(float64(fullest.Size))
		metrics.EtcdQuota.Set(float64(fullest.Quota))
	}
	if len(usable) > 0 && !sets.New(usable...).Equal(sets.New(m.client.Endpoints()...)) {
		slices.Sort(usable)
		m.client.SetEndpoints(usable...)
	}
}

func soundOf(all statuses) (sound statuses, unsound map[string]error) {
	sound, unsound = statuses{}, map[string]error{}
	for endpoint, status := range all {
		switch {
		case status.Header.GetClusterId() == 0:
			// kine's lists can lack a write from before their revision, and it cannot make a write depend on a second key. docs/growth.md has more.
			unsound[endpoint] = fmt.Errorf("%s has no cluster ID, so it only imitates etcd, as kine does: "+
				"a replica could miss a write there for good, such as a grant that is taken away; use etcd itself", endpoint)
		case !isSound(status.Version):
			unsound[endpoint] = fmt.Errorf("etcd at %s has version %q, whose watches can pass over writes: use 3.4.31, 3.5.13 or a later release", endpoint, status.Version)
		default:
			sound[endpoint] = status
		}
	}
	return sound, unsound
}

// leaveOutOtherClusters lets the cluster change only while no member of the one in use answers, as after a restore.
func (m *Members) leaveOutOtherClusters(sound statuses, unsound map[string]error) {
	endpoints := slices.Sorted(maps.Keys(sound))
	inUse := slices.IndexFunc(endpoints, func(endpoint string) bool { return sound[endpoint].Header.ClusterId == m.clusterID })
	for _, endpoint := range endpoints {
		if kept := endpoints[max(inUse, 0)]; sound[endpoint].Header.ClusterId != sound[kept].Header.ClusterId {
			unsound[endpoint] = fmt.Errorf("%s and %s are members of different etcd clusters", kept, endpoint)
			delete(sound, endpoint)
		}
	}
}

// isSound is false for a version whose progress notifications can overtake its events. The mirror would lose those events.
func isSound(etcdVersion string) bool {
	v, err := version.ParseSemantic(etcdVersion)
	switch {
	case err != nil:
		return false
	case v.Major() == 3 && v.Minor() == 4:
		return v.AtLeast(version.MustParseSemantic("3.4.31"))
	default:
		return v.AtLeast(version.MustParseSemantic("3.5.13"))
	}
}

func checkOneCluster(all statuses) error {
	endpoints := slices.Sorted(maps.Keys(all))
	for _, other := range endpoints[1:] {
		if all[other].Header.ClusterId != all[endpoints[0]].Header.ClusterId {
			return fmt.Errorf("%s and %s are members of different etcd clusters", endpoints[0], other)
		}
	}
	return nil
}

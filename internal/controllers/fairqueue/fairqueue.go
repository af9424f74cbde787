// Package fairqueue is a work queue that takes tenants in turn: organizations first, and then each one's projects.
package fairqueue

import (
	"container/list"
	"context"
	"sync"

	"k8s.io/client-go/util/workqueue"
)

const (
	// No tenant gets more than a few of a queue's workers, so work that hangs holds up only its own.
	workers             = 32
	workersPerGroup     = 4
	workersPerGroupPart = 2
)

// Owner says whose an item is.
type Owner struct {
	// Group is an organization, or is empty for the platform. Part is one of its projects, or any other part of it.
	Group, Part string
}

// Queue is upstream's, with its metrics, in another order. It has a goroutine only for each item in progress.
type Queue[T comparable] struct {
	workqueue.TypedInterface[T]
	order *order[T]

	// mu makes the queue's only taker sure that it will not wait. process is nil unless the queue is running.
	mu      sync.Mutex
	process func(T)
	running sync.WaitGroup
}

// New returns a queue that only gathers items until it runs.
func New[T comparable](name string, ownerOf func(T) Owner) *Queue[T] {
	o := &order[T]{ownerOf: ownerOf, taken: map[T]*node{}}
	return &Queue[T]{TypedInterface: workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[T]{Name: name, Queue: o}), order: o}
}

// Add does not wait.
func (q *Queue[T]) Add(item T) {
	q.TypedInterface.Add(item)
	q.startWorkers()
}

// Run processes items until ctx ends, and returns once those in progress are done.
func (q *Queue[T]) Run(ctx context.Context, process func(T)) {
	q.use(process)
	q.startWorkers()
	<-ctx.Done()
	q.use(nil)
	q.ShutDown()
	q.running.Wait()
}

func (q *Queue[T]) use(process func(T)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.process = process
}

func (q *Queue[T]) startWorkers() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for process := q.process; process != nil && q.Len() > 0; {
		item, _ := q.Get()
		q.running.Go(func() {
			process(item)
			q.order.done(item)
			q.Done(item)
			q.startWorkers()
		})
	}
}

// node is all the groups, a group, or a part. It exists only while it has items.
type node struct {
	name   string
	parent *node
	place  *list.Element // In its parent's line.
	// line has the node's children in the order of their next turns or, for a part, its items.
	line     list.List
	children map[string]*node
	// waiting and working count the items below it.
	waiting, working int
}

func (n *node) child(name string) *node {
	if n.children[name] == nil {
		if n.children == nil {
			n.children = map[string]*node{}
		}
		added := &node{name: name, parent: n}
		n.children[name], added.place = added, n.line.PushBack(added)
	}
	return n.children[name]
}

type order[T comparable] struct {
	ownerOf func(T) Owner

	mu    sync.Mutex
	root  node
	taken map[T]*node
}

func (*order[T]) Touch(T) {}

func (o *order[T]) Push(item T) {
	owner := o.ownerOf(item)
	o.mu.Lock()
	defer o.mu.Unlock()
	part := o.root.child(owner.Group).child(owner.Part)
	part.line.PushBack(item)
	for n := part; n != nil; n = n.parent {
		n.waiting++
	}
}

// Len is zero while no item may be taken.
func (o *order[T]) Len() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.root.working >= workers || o.next() == nil {
		return 0
	}
	return o.root.waiting
}

func (o *order[T]) next() *node {
	for g := o.root.line.Front(); g != nil; g = g.Next() {
		group := g.Value.(*node)
		if group.waiting == 0 || group.working >= workersPerGroup {
			continue
		}
		for p := group.line.Front(); p != nil; p = p.Next() {
			if part := p.Value.(*node); part.waiting > 0 && part.working < workersPerGroupPart {
				return part
			}
		}
	}
	return nil
}

func (o *order[T]) Pop() T {
	o.mu.Lock()
	defer o.mu.Unlock()
	part := o.next()
	item := part.line.Remove(part.line.Front()).(T)
	o.taken[item] = part
	for n := part; n != nil; n = n.parent {
		n.waiting, n.working = n.waiting-1, n.working+1
		if n.parent != nil {
			n.parent.line.MoveToBack(n.place)
		}
	}
	return item
}

func (o *order[T]) done(item T) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for n := o.taken[item]; n != nil; n = n.parent {
		n.working--
		if n.parent != nil && n.waiting+n.working == 0 {
			n.parent.line.Remove(n.place)
			delete(n.parent.children, n.name)
		}
	}
	delete(o.taken, item)
}

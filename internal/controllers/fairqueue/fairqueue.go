// Package fairqueue is a work queue that takes tenants in turn: organizations first, and then each one's projects.
package fairqueue

import (
	"container/list"
	"sync"

	"k8s.io/client-go/util/workqueue"
)

const (
	// Workers is how many a queue should have. No tenant gets more than a few, so work that hangs holds up only its own.
	Workers             = 32
	workersPerGroup     = 4
	workersPerGroupPart = 2
)

// Owner says whose an item is.
type Owner struct {
	// Group is an organization, or is empty for the platform. Part is one of its projects, or any other part of it.
	Group, Part string
}

// New returns upstream's queue, with its metrics under name, in another order.
func New[T comparable](name string, ownerOf func(T) Owner) workqueue.TypedInterface[T] {
	o := &order[T]{ownerOf: ownerOf, taken: map[T]*node{}}
	return queue[T]{TypedInterface: workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[T]{Name: name, Queue: o}), order: o}
}

type queue[T comparable] struct {
	workqueue.TypedInterface[T]
	order *order[T]
}

// Done wakes no other worker for the place that it frees. Its caller is about to ask for the next item.
func (q queue[T]) Done(item T) {
	q.order.done(item)
	q.TypedInterface.Done(item)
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

// Len is zero while no item may be taken, which is what makes a worker wait.
func (o *order[T]) Len() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.next() == nil {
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

//go:build faults

package faults_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// requestTimeout keeps a client going while a third of its requests hang.
const requestTimeout = time.Second

// registers are ConfigMaps that hold one value each. No value is written twice.
var registers = []string{"r0", "r1", "r2"}

func holding(name, value string) string {
	return fmt.Sprintf(`{"metadata":{"name":%q},"data":{"value":%q}}`, name, value)
}

type action string

const (
	read            action = "read"
	write           action = "write"
	takeSnapshot    action = "snapshot"
	restoreSnapshot action = "restore"
)

// operation is one on a single register. Its value is the one that was read, or written.
type operation struct {
	action          action
	register, value string
}

// registerState also has the value in the last snapshot.
type registerState struct{ now, saved string }

var registerModel = porcupine.Model{
	Init: func() any { return registerState{} },
	Step: func(before, input, _ any) (bool, any) {
		state, op := before.(registerState), input.(operation)
		switch op.action {
		case read:
			return op.value == state.now, state
		case write:
			state.now = op.value
		case takeSnapshot:
			state.saved = state.now
		case restoreSnapshot:
			state.now = state.saved
		}
		return true, state
	},
}

// never ends a write whose answer was lost. It may take effect at any later time.
const never = math.MaxInt64

// change is an acknowledged write, or a watch's event.
type change struct {
	revision        int64
	register, value string
}

type history struct {
	mu         sync.Mutex
	operations []porcupine.Operation
	// acknowledged has the writes that began and ended in one timeline, by timeline.
	acknowledged map[int64][]change
}

var clockStart = time.Now()

func now() int64 { return int64(time.Since(clockStart)) }

func (h *history) add(op operation, call, answered int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.operations = append(h.operations, porcupine.Operation{Input: op, Call: call, Return: answered})
}

func (h *history) acknowledge(timeline int64, written change) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.acknowledged == nil {
		h.acknowledged = map[int64][]change{}
	}
	h.acknowledged[timeline] = append(h.acknowledged[timeline], written)
}

func (h *history) everyRegister(what action, do func()) {
	call := now()
	do()
	for _, register := range registers {
		h.add(operation{action: what, register: register}, call, now())
	}
}

func changeOf(object *corev1.ConfigMap) change {
	revision, _ := strconv.ParseInt(object.ResourceVersion, 10, 64) // A wrong one fails the checks.
	return change{revision: revision, register: object.Name, value: object.Data["value"]}
}

// readOrWrite sends one get, list or update.
func (c *cluster) readOrWrite(ctx context.Context, r *replica, client, step int, random *rand.Rand) {
	time.Sleep(time.Duration(random.IntN(50)) * time.Millisecond)
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	register, timeline, call := registers[random.IntN(len(registers))], c.timeline.Load(), now()
	var object corev1.ConfigMap
	var list corev1.ConfigMapList
	send := func(method, path, body string, into any) bool {
		response := r.owner.DoContext(ctx, method, path, body)
		return response.Code == http.StatusOK && json.Unmarshal([]byte(response.Body), into) == nil
	}
	switch random.IntN(4) {
	case 0:
		if send(http.MethodGet, configMaps+"/"+register, "", &object) {
			list.Items = append(list.Items, object)
		}
	case 1:
		if send(http.MethodGet, configMaps, "", &list) {
			assert.Len(c.t, list.Items, len(registers))
		}
	default:
		op, answered := operation{action: write, register: register, value: fmt.Sprint(client, "-", step)}, int64(never)
		if send(http.MethodPut, configMaps+"/"+register, holding(register, op.value), &object) {
			answered = now()
			r.written.Add(1)
			if c.timeline.Load() == timeline {
				c.history.acknowledge(timeline, changeOf(&object))
			}
		}
		c.history.add(op, call, answered)
	}
	for _, item := range list.Items {
		c.history.add(operation{action: read, register: item.Name, value: item.Data["value"]}, call, now())
	}
}

func (h *history) checkLinearizable(t *testing.T) {
	seen := sets.New[string]()
	for _, recorded := range h.operations {
		if op := recorded.Input.(operation); op.action == read {
			seen.Insert(op.value)
		}
	}
	for _, register := range registers {
		// A lost write that nobody read can be taken never to have happened. Each one left in would double the search.
		operations := slices.DeleteFunc(slices.Clone(h.operations), func(recorded porcupine.Operation) bool {
			op := recorded.Input.(operation)
			return op.register != register || recorded.Return == never && !seen.Has(op.value)
		})
		assert.Equal(t, porcupine.Ok, porcupine.CheckOperationsTimeout(registerModel, operations, time.Minute),
			"whether the %d reads and writes of %s are linearizable", len(operations), register)
	}
}

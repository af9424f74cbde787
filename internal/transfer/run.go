package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// mendings is how often an import puts right what it finds different, before it gives up.
const mendings = 2

// Run writes the objects, reads them back, and mends what differs. If anything still does, its error is Problems that name it all.
// It may be run again, after a new Check.
func (i *Import) Run(ctx context.Context) error {
	err := i.writeEverything(ctx, func(content []*step) error {
		_, err := i.mend(ctx, content)
		return err
	})
	if err != nil {
		return err
	}
	verdicts, err := i.mend(ctx, i.steps)
	if err != nil {
		return err
	}
	var different Report
	for s, v := range verdicts {
		if v.problem != "" {
			different.AddEvery("%s %s", s.id, v.problem)
		}
		i.note(s, v)
	}
	return different.AsError(fmt.Sprintf("%s does not hold what it was given", i.to.Scope))
}

// Write is Run with no reading back. It is for a template, whose objects the platform's admission may rightly change for each project.
func (i *Import) Write(ctx context.Context) error {
	if err := i.writeEverything(ctx, func([]*step) error { return nil }); err != nil {
		return err
	}
	var refused Report
	for _, s := range i.steps {
		if s.refusal != nil {
			refused.Add("%s: %v", s.id, s.refusal)
		}
	}
	return refused.AsError("the server refused these")
}

// writeEverything calls beforePolicies if it is about to bind admission policies, which could then refuse or change any write.
func (i *Import) writeEverything(ctx context.Context, beforePolicies func(content []*step) error) error {
	for _, s := range i.steps {
		s.next, s.written = s.action, make(chan struct{})
	}
	stages := inOrder(i.steps)
	content := slices.Concat(stages[:stagePolicyBindings]...)
	i.steps = slices.Concat(stages[:]...)
	// Until their turn, these have been written only if the target had them.
	for _, s := range stages[stagePolicyBindings] {
		close(s.written)
	}
	if err := i.writeUntilStuck(ctx, content); err != nil || !slices.ContainsFunc(stages[stagePolicyBindings], (*step).isDue) {
		return err
	}
	if err := beforePolicies(content); err != nil {
		return err
	}
	return i.writeUntilStuck(ctx, i.steps)
}

func (s *step) isDue() bool { return s.next != keep }

// writeUntilStuck goes on past what the server refuses, and tries that again for as long as anything else gets through.
// An object may be refused for want of one that comes later, such as a policy's parameter.
func (i *Import) writeUntilStuck(ctx context.Context, steps []*step) error {
	for task := "Writing to " + i.to.Scope.String(); ; task = "Trying again" {
		before := i.writes.Load()
		if err := i.writeOnce(ctx, steps, task); err != nil {
			return err
		}
		if i.writes.Load() == before || !slices.ContainsFunc(steps, func(s *step) bool { return s.refusal != nil }) {
			return nil
		}
	}
}

// writeOnce takes steps that are in order, and writes those that are due.
func (i *Import) writeOnce(ctx context.Context, steps []*step, task string) error {
	var due [stages][]*step
	count := 0
	for _, s := range steps {
		s.written = make(chan struct{})
		if s.isDue() {
			s.refusal, due[stageOf(s)], count = nil, append(due[stageOf(s)], s), count+1
		} else {
			close(s.written)
		}
	}
	if count == 0 {
		return nil
	}
	advance, end := i.options.Progress.Start(task, count)
	defer end()
	for _, ofStage := range due {
		err := inParallel(ctx, ofStage, func(ctx context.Context, s *step) error {
			defer advance()
			return s.noteRefusal(i.writeAndAwait(ctx, s))
		})
		if err != nil {
			return err
		}
	}
	waiting := slices.DeleteFunc(slices.Clone(steps), func(s *step) bool { return !s.isWaiting })
	return inParallel(ctx, waiting, func(ctx context.Context, s *step) error { return s.noteRefusal(i.closeCycle(ctx, s)) })
}

// writeAndAwait keeps the objects of a CRD that was refused from becoming those of the platform's kind of that name.
func (i *Import) writeAndAwait(ctx context.Context, s *step) error {
	if s.resource != kinds.CRDs {
		return i.write(ctx, s)
	}
	defined := schema.ParseGroupResource(s.name)
	err := i.write(ctx, s)
	if s.uid != "" {
		unestablished := i.awaitEstablished(ctx, s)
		if unestablished == nil {
			i.unserved.Delete(defined)
			return err
		}
		err = cmp.Or(err, unestablished)
	}
	i.unserved.Store(defined, err)
	return err
}

// noteRefusal returns only an error that would fail every other write too.
func (s *step) noteRefusal(err error) error {
	if _, isAnswer := errors.AsType[*apierrors.StatusError](err); isAnswer && !apierrors.IsUnauthorized(err) {
		s.refusal = err
		return nil
	}
	return err
}

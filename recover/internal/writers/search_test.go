package writers

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
)

// pass is one that a test has to end.
type pass struct {
	ctx       context.Context
	questions []proc.Question
	end       chan<- error
}

type bed struct {
	Search
	passes chan pass
}

func newBed() *bed {
	b := &bed{passes: make(chan pass, 100)}
	b.find = func(ctx context.Context, questions []proc.Question) error {
		end := make(chan error)
		b.passes <- pass{ctx, questions, end}
		return <-end
	}
	return b
}

func (b *bed) ask(ctx context.Context, device int) <-chan error {
	answer := make(chan error, 1)
	go func() { answer <- b.Check(ctx, []uint64{uint64(device)}) }()
	synctest.Wait()
	return answer
}

func TestAllWhoAskDuringAPassShareTheNextAndNotThatOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBed()
		var answers []<-chan error
		for device := range 24 {
			answers = append(answers, b.ask(t.Context(), device))
		}
		require.Len(t, b.passes, 1)
		(<-b.passes).end <- nil
		require.NoError(t, <-answers[0])

		second := <-b.passes
		require.Len(t, second.questions, 23)
		assert.Empty(t, answers[1], "the first pass began before this question")
		second.questions[0].Found("a writer")
		require.EqualError(t, <-answers[1], "a writer")
		synctest.Wait()
		require.NoError(t, second.ctx.Err(), "the others still wait for it")
		second.end <- nil
		for _, answer := range answers[2:] {
			require.NoError(t, <-answer)
		}
		synctest.Wait()
		assert.Empty(t, b.passes)
	})
}

func TestPassThatNobodyWaitsForIsEndedAndAnswersNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBed()
		ctx, cancel := context.WithCancel(t.Context())
		left, later := b.ask(ctx, 1), b.ask(t.Context(), 2)
		cancel()
		require.ErrorIs(t, <-left, context.Canceled)
		first := <-b.passes
		require.Error(t, first.ctx.Err())
		first.end <- first.ctx.Err()
		(<-b.passes).end <- nil
		require.NoError(t, <-later)
	})
}

func TestStuckPassGivesNoAllClearAndNoOtherIsPiledOnIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBed()
		served, waiting := b.ask(t.Context(), 1), b.ask(t.Context(), 2)
		time.Sleep(timeout)
		require.ErrorIs(t, <-served, errOverdue)
		require.ErrorIs(t, <-waiting, errOverdue)
		require.ErrorIs(t, <-b.ask(t.Context(), 3), errOverdue)
		require.Len(t, b.passes, 1)
		stuck := <-b.passes
		require.Error(t, stuck.ctx.Err())

		stuck.end <- nil
		synctest.Wait()
		again := b.ask(t.Context(), 1)
		(<-b.passes).end <- nil
		require.NoError(t, <-again)
	})
}

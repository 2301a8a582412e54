package intercept

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAnswerInTimeCountsWhenItIsFetchedLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asking inquiries
		asked := asking.start(t.Context(), question{}, func(context.Context) ([]byte, error) { return []byte("ill"), nil })
		time.Sleep(2 * answerWait)
		for range 100 {
			reply, err := await(t.Context(), asked)
			require.NoError(t, err)
			require.Equal(t, "ill", string(reply))
		}
	})
}

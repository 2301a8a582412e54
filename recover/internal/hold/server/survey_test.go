package server

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
)

func TestSurveyFailsIfAProcessCannotBeReadInTime(t *testing.T) {
	_, err := readUses(&users{node: &Node{}}, func(int) []proc.FUSEFile {
		<-t.Context().Done()
		return nil
	})
	assert.ErrorIs(t, err, errSurveyTimeout)
}

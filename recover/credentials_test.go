package recover

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestRefusedLoginIsKnownByItsText(t *testing.T) {
	for text, want := range map[string]bool{
		"exit status 32: mount error(13): Permission denied":       true,
		"mount error 13 = Permission denied":                       true,
		"session setup failed: NT_STATUS_LOGON_FAILURE":            true,
		"api error SignatureDoesNotMatch":                          true,
		"user@host: Permission denied (publickey,password).":       true,
		"mount error(113): could not connect to 10.0.0.1":          false,
		"mount error(130): Owner died":                             false,
		"mount.nfs: access denied by server while mounting nas:/a": false,
		"fusermount: failed to open /dev/fuse: Permission denied":  false,
	} {
		assert.Equal(t, want, refusesCredentials(errors.Join(fmt.Errorf("mounting: %w", status.Error(codes.Internal, text)))), text)
		assert.Equal(t, want, refusesCredentials(errors.New(text)), text)
	}
	assert.False(t, refusesCredentials(nil))
}

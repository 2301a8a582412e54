package control

import (
	"context"

	"github.com/csi-medic/csi-medic/internal/providers"
)

type forgetRequest struct {
	Provider string `json:"provider"`
}

// ForgetReply has an outcome or an error.
type ForgetReply struct {
	Outcome providers.Outcome `json:"outcome,omitempty"`
	Error   string            `json:"error,omitempty"`
}

// Forget asks one monitor to forget a provider.
func (m Monitor) Forget(ctx context.Context, provider string) (ForgetReply, error) {
	// The monitor looks for the provider once more, and each hung socket takes it a while.
	ctx, cancel := context.WithTimeout(ctx, 5*answerTimeout)
	defer cancel()
	return call[ForgetReply](ctx, m, forgetPath, forgetRequest{provider})
}

func (s *Server) forget(ctx context.Context, request forgetRequest) ForgetReply {
	outcome, err := s.Forget(context.WithoutCancel(ctx), request.Provider) // a closed terminal must not leave it half done
	if err != nil {
		return ForgetReply{Error: err.Error()}
	}
	return ForgetReply{Outcome: outcome}
}

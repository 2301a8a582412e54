package provider

import (
	"context"
	"sync"

	"google.golang.org/grpc/status"
	"sigs.k8s.io/secrets-store-csi-driver/provider/v1alpha1"
)

// Calls counts the calls that have arrived, whatever became of them.
type Calls struct {
	Version, Mount int
}

// service answers the provider's calls, with the faults that are switched on.
type service struct {
	v1alpha1.UnimplementedCSIDriverProviderServer
	path string

	mu      sync.Mutex
	calls   Calls
	resumed chan struct{} // nil unless calls hang
	failure error
	// noVersion is what Version answers at once, even while calls hang.
	noVersion error
	size      int
}

// Calls returns the counts so far.
func (s *service) Calls() Calls {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls
}

// Hang makes calls wait until Resume, or until their callers give up.
func (s *service) Hang() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.resumed == nil {
		s.resumed = make(chan struct{})
	}
}

// Resume ends Hang, and answers the calls that wait.
func (s *service) Resume() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.resumed != nil {
		close(s.resumed)
		s.resumed = nil
	}
}

// Fail makes calls return err. Nil ends that.
func (s *service) Fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure = err
}

// FailVersion makes Version alone return err. Nil ends that.
func (s *service) FailVersion(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.noVersion = err
}

// SetReplySize sets the size of the one file that Mount returns. It is empty at first.
func (s *service) SetReplySize(bytes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.size = bytes
}

// Version implements the provider's service.
func (s *service) Version(ctx context.Context, _ *v1alpha1.VersionRequest) (*v1alpha1.VersionResponse, error) {
	s.mu.Lock()
	err := s.noVersion
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}
	if err := s.admit(ctx, &s.calls.Version); err != nil {
		return nil, err
	}
	return &v1alpha1.VersionResponse{Version: "v1alpha1", RuntimeName: s.path}, nil
}

// Mount implements the provider's service.
func (s *service) Mount(ctx context.Context, _ *v1alpha1.MountRequest) (*v1alpha1.MountResponse, error) {
	if err := s.admit(ctx, &s.calls.Mount); err != nil {
		return nil, err
	}
	s.mu.Lock()
	size := s.size
	s.mu.Unlock()
	return &v1alpha1.MountResponse{
		ObjectVersion: []*v1alpha1.ObjectVersion{{Id: "secret", Version: "1"}},
		Files:         []*v1alpha1.File{{Path: "secret", Mode: 0o600, Contents: make([]byte, size)}},
	}, nil
}

// admit counts a call and applies the faults to it.
func (s *service) admit(ctx context.Context, count *int) error {
	s.mu.Lock()
	*count++
	resumed, failure := s.resumed, s.failure
	s.mu.Unlock()
	if resumed == nil {
		return failure
	}
	select {
	case <-resumed:
		return failure
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

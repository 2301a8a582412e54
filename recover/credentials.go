package recover

import (
	"context"
	"regexp"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// refusedLogin is what mount programs say of wrong credentials, which many drivers pass on as Internal: mount.cifs and
// mount.ceph, Samba, S3, Azure, ssh and HTTP. A bare "permission denied" is left out, since NFS says so of a missing export.
var refusedLogin = regexp.MustCompile(`(?i)mount error[( ]13\b|STATUS_(LOGON_FAILURE|ACCOUNT_(LOCKED_OUT|DISABLED)|PASSWORD_EXPIRED)|` +
	`InvalidAccessKeyId|SignatureDoesNotMatch|invalid credentials|authentication ?fail|permission denied(, please try again| \((publickey|password))|401 Unauthorized`)

// refusesCredentials reports whether trying the same again soon could lock an account.
func refusesCredentials(err error) bool {
	code := status.Code(err)
	return code == codes.Unauthenticated || code == codes.PermissionDenied || (err != nil && refusedLogin.MatchString(err.Error()))
}

// New credentials are looked for at growing intervals, since that may take calls to the API server.
const (
	firstLook   = time.Second
	longestLook = 15 * time.Second
	lookTimeout = 5 * time.Second
)

// refusal is the wait after credentials were refused. Nothing is mounted meanwhile, whichever pods come and go.
type refusal struct {
	Skip
	// credentials has what Mounter.Credentials said of each path.
	credentials map[string]string
	// since is the time of the outage's first refusal.
	since, lookAt time.Time
}

// skip returns nil unless the wait is on.
func (r *refusal) skip() *Skip {
	if !time.Now().Before(r.until) {
		return nil
	}
	return &r.Skip
}

func (r *refusal) begin(err error, wait time.Duration, mounter Mounter, mounts []volume.Mount) {
	r.Skip, r.credentials = Skip{Cause: event.AttemptsFail, Detail: err.Error(), until: time.Now().Add(wait)}, map[string]string{}
	if r.since.IsZero() {
		r.since = time.Now()
	}
	for _, m := range mounts {
		if mounter.Credentials != nil && mounter.knows(m) {
			r.credentials[m.Path] = mounter.Credentials(m)
		}
	}
	r.planLook()
}

func (r *refusal) planLook() {
	r.lookAt = time.Now().Add(min(max(time.Since(r.since)/2, firstLook), longestLook))
}

// changed reports whether a mount that was refused would now be made with other credentials. It mounts nothing.
func (r *refusal) changed(ctx context.Context, source MounterFunc, v volume.Volume) bool {
	defer r.planLook()
	if len(r.credentials) == 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	mounter, err := source(ctx, v)
	if err != nil || mounter.Credentials == nil { // the attempt after the wait reports it
		return false
	}
	for _, m := range v.Mounts {
		if was, refused := r.credentials[m.Path]; refused && mounter.knows(m) && mounter.Credentials(m) != was {
			return true
		}
	}
	return false
}

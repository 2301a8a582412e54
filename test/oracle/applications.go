package oracle

import (
	"context"
	"errors"
	"time"

	"github.com/csi-medic/csi-medic/test/node"
)

// hangAfter is how long an application has for its work in one comparison.
const hangAfter = 3 * time.Second

var errHangs = errors.New("it hangs")

// outcome is how one use went.
type outcome struct {
	Use
	err error
}

// application is a use, and its attempt that has yet to return, if there is one.
type application struct {
	Use
	pending chan error
}

type applications []*application

func newApplications(uses []Use) applications {
	apps := make(applications, len(uses))
	for i, use := range uses {
		apps[i] = &application{Use: use}
	}
	return apps
}

// try has all applications work at once. One that is still blocked from the last time is not asked again.
func (apps applications) try() map[*node.Volume][]outcome {
	for _, app := range apps {
		app.start()
	}
	ctx, cancel := context.WithTimeout(context.Background(), hangAfter)
	defer cancel()
	outcomes := map[*node.Volume][]outcome{}
	for _, app := range apps {
		outcomes[app.Volume] = append(outcomes[app.Volume], outcome{app.Use, app.result(ctx)})
	}
	return outcomes
}

func (a *application) start() {
	if a.pending != nil && len(a.pending) == 0 {
		return
	}
	pending := make(chan error, 1)
	a.pending = pending
	go func() { pending <- a.Try() }()
}

func (a *application) result(ctx context.Context) (err error) {
	select {
	case err = <-a.pending:
	case <-ctx.Done():
		if len(a.pending) == 0 {
			return errHangs
		}
		err = <-a.pending
	}
	a.pending = nil
	return err
}

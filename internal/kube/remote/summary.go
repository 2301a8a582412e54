package remote

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/csi-medic/csi-medic/internal/report/summary"
)

// maxSummary is several times that of a node whose 2,000 mounts all fail.
const maxSummary = 4 << 20

// The errors of Summary that have a remedy of their own.
var (
	// ErrOutdated is the answer of a release that has no summary.
	ErrOutdated = errors.New("it serves no " + summary.Path)
	// ErrForbidden is the API server's refusal, which says nothing of the monitor.
	ErrForbidden = errors.New("asking monitors needs the permission to get pods/proxy in their namespace")
)

// Summary asks one monitor, for as long as ctx lasts.
func (c *Client) Summary(ctx context.Context, m Monitor) (node summary.Node, err error) {
	if m.Port == "" {
		return node, errors.New("it has no --http-endpoint")
	}
	body, err := c.rest.Get().Namespace(m.Namespace).Resource("pods").Name(m.Pod+":"+m.Port).SubResource("proxy").Suffix(summary.Path).
		SetHeader("Accept", "application/json").MaxRetries(0).Stream(ctx)
	// What comes from the pod, and not from the API server, is "unexpected".
	switch fromPod := apierrors.IsUnexpectedServerError(err); {
	case fromPod && apierrors.IsNotFound(err):
		return node, ErrOutdated
	case !fromPod && apierrors.IsForbidden(err):
		return node, fmt.Errorf("%w: %w", ErrForbidden, err)
	case err != nil:
		return node, err
	}
	defer body.Close()
	text, err := io.ReadAll(io.LimitReader(body, maxSummary+1))
	switch {
	case err != nil:
		return node, err
	case len(text) > maxSummary:
		return node, fmt.Errorf("its answer is over %d MiB", maxSummary>>20)
	case json.Unmarshal(text, &node) != nil || node.Version == "":
		return summary.Node{}, fmt.Errorf("what answers at port %s is not a monitor", m.Port)
	}
	return node, nil
}

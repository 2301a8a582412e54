package intercept

import (
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"
)

// lastAnswers keeps the driver's last reply to NodeGetVolumeStats for each path.
// A driver that is always slower than answerWait would otherwise never be heard.
type lastAnswers struct {
	mu     sync.Mutex
	byPath map[volumePath]*lastAnswer
}

type volumePath struct{ handle, path string }

// lastAnswer is one path's. An inquiry holds it, so one that ends after the path's teardown leaves nothing behind.
type lastAnswer struct {
	mu    sync.Mutex
	reply []byte
}

func (l *lastAnswers) of(key volumePath) *lastAnswer {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byPath == nil {
		l.byPath = map[volumePath]*lastAnswer{}
	}
	if l.byPath[key] == nil {
		l.byPath[key] = &lastAnswer{}
	}
	return l.byPath[key]
}

func (l *lastAnswers) forget(key volumePath) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.byPath, key)
}

// set takes the outcome of an inquiry. A failure leaves the last usage, and
// drops the last condition, for which the driver no longer answers.
func (a *lastAnswer) set(reply []byte, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err != nil || decode(reply, &csi.NodeGetVolumeStatsResponse{}) != nil {
		reply, _ = proto.Marshal(&csi.NodeGetVolumeStatsResponse{Usage: usageIn(a.reply)}) // what was decoded can be encoded
	}
	a.reply = reply
}

func (a *lastAnswer) get() []byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.reply
}

// usageIn returns the usage in a reply to NodeGetVolumeStats.
func usageIn(reply []byte) []*csi.VolumeUsage {
	var decoded csi.NodeGetVolumeStatsResponse
	if decode(reply, &decoded) != nil {
		return nil
	}
	return decoded.GetUsage()
}

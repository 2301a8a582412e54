package server

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/recover/internal/hold/wire"
)

func TestDataOfWaitingRequestsIsBounded(t *testing.T) {
	q, data := newRequests(nil, func() {}), make([]byte, wire.MaxData)
	for unique := range uint64(maxPendingBytes / wire.MaxData) {
		require.NotNil(t, q.add(&wire.Request{Unique: unique, Data: data}))
	}
	assert.Nil(t, q.add(&wire.Request{Unique: 100, Data: data[:1]}))
	assert.NotNil(t, q.add(&wire.Request{Unique: 101}))
}

func TestNodesAreBoundedUntilOneIsForgotten(t *testing.T) {
	table := newNodes(Filesystem{}, func() {})
	var last *node
	var err error
	for i := 0; i < maxNodes && err == nil; i++ {
		last, err = table.lookedUp(strconv.Itoa(i), unix.S_IFREG, nil)
	}
	require.NoError(t, err)
	_, err = table.lookedUp("more", unix.S_IFREG, nil)
	require.ErrorIs(t, err, unix.ENFILE)
	table.forget([]wire.Forgotten{{Node: last.id.ID, Lookups: 1}})
	_, err = table.lookedUp("more", unix.S_IFREG, nil)
	assert.NoError(t, err)
}

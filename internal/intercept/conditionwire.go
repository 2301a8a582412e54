package intercept

import (
	"bytes"

	"google.golang.org/protobuf/encoding/protowire"
)

// condition is the VolumeCondition of spec 1.12 and before. Later releases have
// no such type, so it is spoken by field number:
//
//	NodeGetVolumeStatsResponse  2 volume_condition
//	VolumeCondition             1 abnormal, 2 message
type condition struct {
	abnormal bool
	message  string
}

// parseCondition reads the condition in a reply to NodeGetVolumeStats.
func parseCondition(reply []byte) condition {
	top, _ := parseFields(reply)
	f, _ := parseFields(bytes.Join(top.bytes[2], nil))
	return condition{abnormal: f.varints[1] != 0, message: f.text(2)}
}

// encode returns a reply to NodeGetVolumeStats that holds only the condition.
func (c condition) encode() []byte {
	abnormal := protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), protowire.EncodeBool(c.abnormal))
	return appendText(nil, 2, string(appendText(abnormal, 2, c.message)))
}

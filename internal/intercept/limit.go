package intercept

import (
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// maxMessage is the most bytes that a pod's status allows for a volume's health message.
// The API server refuses the whole status over one that is longer.
const maxMessage = 1024

// fitMessage cuts text between characters. It also keeps a path of arbitrary bytes from making a reply impossible to decode.
func fitMessage(text string) string {
	const mark = "..."
	if text = strings.ToValidUTF8(text, "?"); len(text) <= maxMessage {
		return text
	}
	return strings.ToValidUTF8(text[:maxMessage-len(mark)], "") + mark
}

// fitHealthReply fits each entry's message, and keeps every other field as it is.
func fitHealthReply(reply []byte) []byte { return []byte(fitAt(reply, 1, 2, 3)) }

// fitAt follows field numbers through nested messages, to the text that it fits.
func fitAt(raw []byte, path ...protowire.Number) string {
	if len(path) == 0 {
		return fitMessage(string(raw))
	}
	var fitted []byte
	for len(raw) > 0 {
		number, kind, length := protowire.ConsumeField(raw)
		if length < 0 {
			break // kubelet is the one to refuse it
		}
		if number == path[0] && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(raw)
			value, _ := protowire.ConsumeBytes(raw[tag:])
			fitted = protowire.AppendString(append(fitted, raw[:tag]...), fitAt(value, path[1:]...))
		} else {
			fitted = append(fitted, raw[:length]...)
		}
		raw = raw[length:]
	}
	return string(fitted) + string(raw)
}

package intercept

import "google.golang.org/protobuf/encoding/protowire"

// HealthMethod is NodeGetVolumeHealth. It came with the release of the spec that dropped
// VolumeCondition. Importing that release would take the older interface from
// every driver that imports us, so the call is spoken by field number:
//
//	request       1 volume_id, 2 volume_publish_path, 3 staging_target_path
//	response      1 volume_health
//	VolumeHealth  1 volume_id, 2 repeated health_statuses
//	entry         1 status, 2 reason, 3 message
const HealthMethod = "/csi.v1.Node/NodeGetVolumeHealth"

type healthStatus uint64

const (
	statusDegraded     healthStatus = 1
	statusInaccessible healthStatus = 2
)

type healthRequest struct{ volumeID, publishPath, stagingPath string }

type healthEntry struct {
	status          healthStatus
	reason, message string
}

func (r healthRequest) encode() []byte {
	return appendText(appendText(appendText(nil, 1, r.volumeID), 2, r.publishPath), 3, r.stagingPath)
}

func parseHealthRequest(raw []byte) (healthRequest, bool) {
	fields, ok := parseFields(raw)
	return healthRequest{fields.text(1), fields.text(2), fields.text(3)}, ok
}

func encodeHealthReply(volumeID string, entries []healthEntry) []byte {
	health := appendText(nil, 1, volumeID)
	for _, e := range entries {
		entry := protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), uint64(e.status))
		health = appendText(health, 2, string(appendText(appendText(entry, 2, e.reason), 3, e.message)))
	}
	return appendText(nil, 1, string(health))
}

// parseHealthEntries returns those that it can read of a reply's entries.
func parseHealthEntries(reply []byte) (entries []healthEntry) {
	top, _ := parseFields(reply)
	for _, health := range top.bytes[1] {
		inner, _ := parseFields(health)
		for _, entry := range inner.bytes[2] {
			if f, ok := parseFields(entry); ok {
				entries = append(entries, healthEntry{healthStatus(f.varints[1]), f.text(2), f.text(3)})
			}
		}
	}
	return entries
}

func appendText(b []byte, field protowire.Number, text string) []byte {
	if text == "" {
		return b
	}
	return protowire.AppendString(protowire.AppendTag(b, field, protowire.BytesType), text)
}

// fields is a message's content by field number.
type fields struct {
	bytes   map[protowire.Number][][]byte
	varints map[protowire.Number]uint64
}

// text returns the last value, as protobuf does.
func (f fields) text(field protowire.Number) string {
	if values := f.bytes[field]; len(values) > 0 {
		return string(values[len(values)-1])
	}
	return ""
}

func parseFields(raw []byte) (f fields, ok bool) {
	f = fields{map[protowire.Number][][]byte{}, map[protowire.Number]uint64{}}
	for len(raw) > 0 {
		number, kind, length := protowire.ConsumeField(raw)
		if length < 0 {
			return f, false
		}
		_, _, tag := protowire.ConsumeTag(raw)
		switch kind {
		case protowire.BytesType:
			value, _ := protowire.ConsumeBytes(raw[tag:])
			f.bytes[number] = append(f.bytes[number], value)
		case protowire.VarintType:
			f.varints[number], _ = protowire.ConsumeVarint(raw[tag:])
		}
		raw = raw[length:]
	}
	return f, true
}

package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"

	strictjson "sigs.k8s.io/json"

	"github.com/csi-medic/csi-medic/internal/printable"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const (
	// maxSize is the size of the largest file that is read.
	maxSize = 1 << 20
	// maxComplaint keeps ConfigRejected within the 16 KiB at which container runtimes split a line.
	maxComplaint = 2000
)

// Load reads and checks a configuration file.
func Load(path string) (repair.Policy, error) {
	text, err := read(path)
	if err != nil {
		return repair.Policy{}, err
	}
	return parseFile(path, text)
}

func read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if err != nil {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	if len(text) > maxSize {
		return nil, fmt.Errorf("configuration %s is larger than 1 MiB", path)
	}
	return text, nil
}

func parseFile(path string, text []byte) (repair.Policy, error) {
	policy, err := parse(text)
	if err != nil {
		err = errors.Join(err, pasted(text))
		// One line, however many mistakes.
		complaint := strings.ReplaceAll(err.Error(), "\n", "; ")
		if len(complaint) > maxComplaint {
			complaint = strings.ToValidUTF8(complaint[:maxComplaint], "") + "..."
		}
		return repair.Policy{}, fmt.Errorf("configuration %s: %s", path, printable.Escape(complaint))
	}
	return policy, nil
}

// pasted names what a copy from a web page brings along, of which YAML's own errors say nothing.
func pasted(text []byte) error {
	for i, line := range strings.Split(string(text), "\n") {
		if strings.Contains(line, "\u00a0") {
			return fmt.Errorf("line %d has a no-break space; type a plain one", i+1)
		} else if strings.HasPrefix(line, "```") {
			return fmt.Errorf("line %d is a Markdown fence; remove it", i+1)
		}
	}
	return nil
}

func parse(text []byte) (policy repair.Policy, err error) {
	asJSON, err := toJSON(text)
	if err != nil {
		return policy, err
	}
	unknown, err := strictjson.UnmarshalStrict(asJSON, &policy)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return policy, explain(wrong)
	}
	if err := errors.Join(append(unknown, err)...); err != nil {
		return policy, err
	}
	return policy, policy.Validate()
}

func explain(wrong *json.UnmarshalTypeError) error {
	want := map[reflect.Kind]string{
		reflect.String: "text; put the value in quotes", reflect.Bool: "true or false",
		reflect.Slice: "a list", reflect.Map: "a mapping", reflect.Struct: "a mapping",
	}[wrong.Type.Kind()]
	if wrong.Type == reflect.TypeFor[event.Duration]() || wrong.Type == reflect.TypeFor[*event.Duration]() {
		want = "a duration, such as 60s"
	}
	key := wrong.Field
	if key == "" {
		key = "the top level"
	}
	return fmt.Errorf("%s: found %s, expected %s", key, wrong.Value, want)
}

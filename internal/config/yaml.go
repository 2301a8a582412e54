package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"go.yaml.in/yaml/v3"
)

const (
	// maxValues bounds the keys, values and items of a file, and maxText their bytes, with each alias written out.
	maxValues = 100_000
	maxText   = 2 * maxSize
)

var errTooLarge = fmt.Errorf("it is too large: with its aliases written out, it may have %d keys and values, and %d MiB of text", maxValues, maxText>>20)

// toJSON converts a YAML file. The libraries that do so put no bound on the bytes
// that aliases repeat, and either refuse a key that overrides a merged one, or let the later of the two win.
func toJSON(text []byte) ([]byte, error) {
	// The parser takes some hundred bytes for each value, and each comes after one of these.
	marks := 0
	for _, mark := range []string{",", ":", "[", "{", "?", "- ", "-\t", "-\n", "-\r", "-\x00"} {
		marks += bytes.Count(text, []byte(mark))
	}
	if marks > maxValues {
		return nil, errTooLarge
	}
	root, err := onlyDocument(text)
	if err != nil || root == nil {
		return []byte("null"), err
	}
	value, err := (&expansion{open: map[*yaml.Node]bool{}}).valueOf(root)
	if err != nil {
		return nil, err
	}
	return json.Marshal(value)
}

// onlyDocument keeps settings after a "---" from being lost without a word. It returns nil for an empty file.
func onlyDocument(text []byte) (root *yaml.Node, err error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case root == nil && err != nil:
			return nil, err
		case root == nil:
			root = document.Content[0]
		case err != nil || !isEmpty(document.Content[0]):
			return nil, errors.New(`there is more than one YAML document; remove the "---" between them`)
		}
	}
}

func isEmpty(n *yaml.Node) bool {
	return n.ShortTag() == "!!null" || (n.Kind == yaml.MappingNode && len(n.Content) == 0)
}

// expansion turns nodes into the values of package json, up to the limits.
type expansion struct {
	values, text int
	// open holds the nodes that the aliases now being followed lead to.
	open map[*yaml.Node]bool
}

func (x *expansion) count(n *yaml.Node) error {
	if x.values, x.text = x.values+1, x.text+len(n.Value); x.values > maxValues || x.text > maxText {
		return errTooLarge
	}
	return nil
}

func (x *expansion) valueOf(n *yaml.Node) (any, error) {
	if err := x.count(n); err != nil {
		return nil, err
	}
	switch n.Kind {
	case yaml.AliasNode:
		if x.open[n.Alias] {
			return nil, fmt.Errorf("line %d: alias *%s is inside what it names", n.Line, n.Value)
		}
		x.open[n.Alias] = true
		defer delete(x.open, n.Alias)
		return x.valueOf(n.Alias)
	case yaml.MappingNode:
		return x.mappingOf(n)
	case yaml.SequenceNode:
		list := make([]any, len(n.Content))
		for i, item := range n.Content {
			var err error
			if list[i], err = x.valueOf(item); err != nil {
				return nil, err
			}
		}
		return list, nil
	default:
		return scalarOf(n)
	}
}

func (x *expansion) mappingOf(n *yaml.Node) (map[string]any, error) {
	mapping := map[string]any{}
	var merged []any
	for pair := range slices.Chunk(n.Content, 2) {
		key, line := pair[0], pair[0].Line
		if key.Kind == yaml.AliasNode {
			key = key.Alias
		}
		value, err := x.valueOf(pair[1])
		if err == nil {
			err = x.count(key)
		}
		_, taken := mapping[key.Value]
		switch list, isList := value.([]any); {
		case err != nil:
			return nil, err
		case key.Kind != yaml.ScalarNode:
			return nil, fmt.Errorf("line %d: a key must be text", line)
		case key.ShortTag() == "!!merge" && isList:
			merged = append(merged, list...)
		case key.ShortTag() == "!!merge":
			merged = append(merged, value)
		case taken:
			return nil, fmt.Errorf("line %d: key %q already set", line, key.Value)
		default:
			mapping[key.Value] = value
		}
	}
	// A mapping's own keys win wherever they stand, and then those that were merged first.
	for _, source := range merged {
		defaults, ok := source.(map[string]any)
		if !ok {
			return nil, fmt.Errorf("line %d: << takes a mapping, or a list of them", n.Line)
		}
		for key, value := range defaults {
			if _, taken := mapping[key]; !taken {
				mapping[key] = value
			}
		}
	}
	return mapping, nil
}

// scalarOf reads a value as Kubernetes and Helm do: "yes" and "off" are booleans unless quoted, and a date is text.
func scalarOf(n *yaml.Node) (value any, err error) {
	var flag bool
	switch tag := n.ShortTag(); {
	case (tag == "!!bool" || (tag == "!!str" && n.Style == 0)) && len(n.Value) <= len("false") && (&yaml.Node{Kind: n.Kind, Value: n.Value}).Decode(&flag) == nil:
		return flag, nil
	case tag == "!!timestamp":
		return n.Value, nil
	default:
		err = n.Decode(&value)
		return value, err
	}
}

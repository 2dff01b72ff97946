package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"
)

// ToYAML returns a YAML document for each object, as encoding/json sees it. Keys keep their order and
// numbers their digits.
func ToYAML[T any](objects ...T) ([]byte, error) {
	var out bytes.Buffer
	for _, object := range objects {
		data, err := json.Marshal(object)
		if err != nil {
			return nil, err
		}
		var node yaml.Node
		if err := yaml.Unmarshal(jsonAsYAML(data), &node); err != nil {
			return nil, err
		}
		useBlockStyle(&node)
		out.WriteString("---\n")
		encoder := yaml.NewEncoder(&out)
		encoder.SetIndent(2)
		if err := errors.Join(encoder.Encode(&node), encoder.Close()); err != nil {
			return nil, err
		}
	}
	return out.Bytes(), nil
}

var plainText = regexp.MustCompile(`^[a-zA-Z][\w ,./:@()'-]*$`)

// useBlockStyle keeps the quotes of any string that some YAML reader might take for another type,
// and leaves lists of scalars on one line.
func useBlockStyle(node *yaml.Node) {
	for _, item := range node.Content {
		useBlockStyle(item)
	}
	switch node.Kind {
	case yaml.ScalarNode:
		if _, isBool := boolean(&yaml.Node{Value: node.Value}); !isBool && plainText.MatchString(node.Value) {
			node.Style = 0
		}
	case yaml.SequenceNode:
		if slices.ContainsFunc(node.Content, func(item *yaml.Node) bool { return item.Kind != yaml.ScalarNode }) {
			node.Style = 0
		}
	default:
		node.Style = 0
	}
}

package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"
)

// Stream writes objects as YAML documents. Keys keep their order and numbers their digits.
type Stream struct {
	out bytes.Buffer
	err error
}

// Add appends an object, as encoding/json sees it.
func (s *Stream) Add(object any) {
	data, err := json.Marshal(object)
	var node yaml.Node
	if err == nil {
		err = yaml.Unmarshal(jsonAsYAML(data), &node)
	}
	if err == nil {
		useBlockStyle(&node)
		s.out.WriteString("---\n")
		encoder := yaml.NewEncoder(&s.out)
		encoder.SetIndent(2)
		err = errors.Join(encoder.Encode(&node), encoder.Close())
	}
	s.err = errors.Join(s.err, err)
}

// YAML returns the documents, or why one could not be added.
func (s *Stream) YAML() ([]byte, error) { return s.out.Bytes(), s.err }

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

package decodelimit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"
)

// Text does not tell what its values are decoded into, so these costs are for the largest that we ask for.
const (
	// jsonItemCost is for an item of a list, which takes a whole struct even if it is null.
	jsonItemCost = 640
	// jsonFieldCost is for a field of an object, which may be an entry of a map.
	jsonFieldCost = 80
	// yamlValueCost is high, since a kubeconfig is decoded four times over.
	yamlValueCost = 1 << 10
)

// jsonCost stops counting above Max. content need not be valid.
func jsonCost(content []byte) (cost int) {
	var inString, escaped bool
	// open has the bracket or brace of each list or object that has begun and not ended.
	var open []byte
	for _, c := range content {
		switch {
		case escaped:
			escaped = false
		case inString:
			escaped, inString = c == '\\', c != '"'
		case c == '"':
			inString = true
		case c == '[' || c == '{':
			open = append(open, c)
			cost += costOfNextIn(open)
		case c == ',':
			cost += costOfNextIn(open)
		case (c == ']' || c == '}') && len(open) > 0:
			open = open[:len(open)-1]
		}
		if cost > Max {
			break
		}
	}
	return cost
}

func costOfNextIn(open []byte) int {
	if bytes.HasSuffix(open, []byte("[")) {
		return jsonItemCost
	}
	return jsonFieldCost
}

// ErrAlias refuses YAML with an alias, by which kilobytes could decode to gigabytes.
var ErrAlias = errors.New("it has a YAML alias")

// YAML returns once a document in UTF-8, which may also be JSON, may be decoded.
// Its error is ErrAlias, has ErrTooManyValues, or else is the parser's.
func YAML(content []byte) error {
	if err := admit(context.Background(), yamlValues(content)*yamlValueCost, Max); err != nil {
		return fmt.Errorf("%w, which allows %d values of YAML", err, Max/yamlValueCost)
	}
	if !bytes.Contains(content, []byte("*")) {
		return nil
	}
	var document yaml.Node
	if err := yaml.Unmarshal(content, &document); err != nil {
		return err
	}
	if hasAlias(&document) {
		return ErrAlias
	}
	return nil
}

// IsSmallYAML reports whether YAML would not wait for a document.
func IsSmallYAML(content []byte) bool { return yamlValues(content)*yamlValueCost <= small }

// yamlValues counts the characters that may begin a value, since even parsing YAML takes memory for each.
func yamlValues(content []byte) (count int) {
	for i, c := range content {
		switch c {
		case ':', ',', '[', '{', '?':
			count++
		case '-':
			// A dash that is followed by a printable ASCII character is part of a name or a token.
			if i+1 == len(content) || content[i+1] <= ' ' || content[i+1] > '~' {
				count++
			}
		}
	}
	return count
}

func hasAlias(node *yaml.Node) bool {
	return node.Kind == yaml.AliasNode || slices.ContainsFunc(node.Content, hasAlias)
}

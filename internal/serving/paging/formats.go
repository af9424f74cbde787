package paging

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/fxamacker/cbor/v2"
	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/tenantplane/tenantplane/internal/kube/jsonshape"
)

// format takes apart the pages of one media type, so that they can be joined.
type format struct {
	// frame returns what comes before and after all the items, given the first page.
	frame func(page []byte, itemsBytes int) (head, tail []byte, _ error)
	// items returns those of a page, as they stand between the head and the tail.
	items     func(page []byte) ([]byte, error)
	separator string
	// needsLength is true if the head holds itemsBytes. The pages are then worked out twice.
	needsLength bool
}

func formatOf(contentType string) (format, error) {
	switch mediaType, _, _ := strings.Cut(contentType, ";"); mediaType {
	case runtime.ContentTypeJSON:
		return format{frame: jsonFrame, items: jsonItems, separator: ","}, nil
	case runtime.ContentTypeYAML:
		return format{frame: yamlFrame, items: yamlItems}, nil
	case runtime.ContentTypeCBOR:
		return format{frame: cborFrame, items: cborItems}, nil
	case runtime.ContentTypeProtobuf:
		return format{frame: protobufFrame, items: protobufItems, needsLength: true}, nil
	default:
		return format{}, fmt.Errorf("a list this long cannot be sent as %s: ask for it in pages", mediaType)
	}
}

// cut takes the items out of a page's members. Those of a table are called rows.
func cut[Raw any](page []byte, unmarshal func([]byte, any) error) (others map[string]Raw, name string, items Raw, _ error) {
	err := unmarshal(page, &others)
	name = "items"
	if _, isTable := others["rows"]; isTable {
		name = "rows"
	}
	items = others[name]
	delete(others, name)
	return others, name, items, err
}

func jsonFrame(page []byte, _ int) (head, tail []byte, _ error) {
	others, name, _, err := cut[json.RawMessage](page, json.Unmarshal)
	if err != nil {
		return nil, nil, err
	}
	head, err = json.Marshal(others)
	return fmt.Appendf(bytes.TrimSuffix(head, []byte("}")), ",%q:[", name), []byte("]}\n"), err
}

func jsonItems(page []byte) ([]byte, error) {
	_, _, items, err := cut[json.RawMessage](page, json.Unmarshal)
	if !bytes.HasPrefix(items, []byte("[")) {
		return nil, err // It is null.
	}
	return bytes.TrimSpace(items[1 : len(items)-1]), err
}

func unmarshalYAML(page []byte, into any) error { return yaml.Unmarshal(page, into) }

func yamlFrame(page []byte, _ int) (head, tail []byte, _ error) {
	others, name, _, err := cut[json.RawMessage](page, unmarshalYAML)
	if err != nil {
		return nil, nil, err
	}
	head, err = yaml.Marshal(others)
	return fmt.Appendf(head, "%s:\n", name), nil, err
}

func yamlItems(page []byte) ([]byte, error) {
	_, _, items, err := cut[json.RawMessage](page, unmarshalYAML)
	if err != nil || !bytes.HasPrefix(items, []byte("[{")) {
		return nil, err
	}
	return yaml.JSONToYAML(items)
}

// CBOR's marks for a map and an array whose length is not given, and for the end of either.
const cborMap, cborArray, cborEnd = 0xbf, 0x9f, 0xff

func cborFrame(page []byte, _ int) (head, tail []byte, _ error) {
	others, name, _, err := cut[cbor.RawMessage](page, unmarshalCBOR)
	if err != nil {
		return nil, nil, err
	}
	text := func(name string) []byte {
		encoded, _ := cbor.Marshal(name) // Any string encodes.
		return encoded
	}
	head = []byte{0xd9, 0xd9, 0xf7, cborMap} // After the tag that says "this is CBOR".
	for _, other := range slices.Sorted(maps.Keys(others)) {
		head = slices.Concat(head, text(other), others[other])
	}
	return slices.Concat(head, text(name), []byte{cborArray}), []byte{cborEnd, cborEnd}, nil
}

func cborItems(page []byte) ([]byte, error) {
	_, _, items, err := cut[cbor.RawMessage](page, unmarshalCBOR)
	var each []cbor.RawMessage
	if err == nil && items != nil {
		err = unmarshalCBOR(items, &each)
	}
	return slices.Concat(each...), err
}

// unmarshalCBOR takes whatever upstream writes. Its keys are strings of bytes.
func unmarshalCBOR(data []byte, into any) error {
	mode, err := cbor.DecOptions{
		ByteStringToString: cbor.ByteStringToStringAllowed, MaxNestedLevels: 2 * jsonshape.MaxDepth, MaxArrayElements: math.MaxInt32, MaxMapPairs: math.MaxInt32,
	}.DecMode()
	if err != nil {
		return err
	}
	return mode.Unmarshal(data, into)
}

// A list in protobuf is a prefix and an envelope. The envelope's second field holds the list's metadata, and then its items.
const (
	protobufPrefix = "k8s\x00"
	envelopeRaw    = protowire.Number(2)
)

func splitProtobuf(page []byte) (envelope runtime.Unknown, metadata, items []byte, _ error) {
	if err := envelope.Unmarshal(bytes.TrimPrefix(page, []byte(protobufPrefix))); err != nil {
		return envelope, nil, nil, err
	}
	if envelope.APIVersion == "meta.k8s.io/v1beta1" {
		return envelope, nil, envelope.Raw, nil // Its metadata comes last. Every page has the same, and a decoder merges them.
	}
	_, _, length := protowire.ConsumeField(envelope.Raw)
	if length < 0 {
		return envelope, nil, nil, protowire.ParseError(length)
	}
	return envelope, envelope.Raw[:length], envelope.Raw[length:], nil
}

func protobufFrame(page []byte, itemsBytes int) (head, tail []byte, _ error) {
	envelope, metadata, _, err := splitProtobuf(page)
	if err != nil {
		return nil, nil, err
	}
	// Fields may come in any order, so the long one goes last.
	envelope.Raw = nil
	others, err := envelope.Marshal()
	head = protowire.AppendTag(append([]byte(protobufPrefix), others...), envelopeRaw, protowire.BytesType)
	return append(protowire.AppendVarint(head, uint64(len(metadata)+itemsBytes)), metadata...), nil, err
}

func protobufItems(page []byte) ([]byte, error) {
	_, _, items, err := splitProtobuf(page)
	return items, err
}

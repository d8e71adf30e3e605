package decodelimit

import (
	"bytes"
	"iter"
	"reflect"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// protobufMagic comes before the envelope in which Kubernetes sends an object with its kind.
var protobufMagic = []byte("k8s\x00")

const (
	// growth allows for the old array that a slice holds while it grows.
	growth = 2
	// opaqueCost is for each byte of an object of no known kind, which a client decodes as the kind that it expects.
	opaqueCost = 1 << 10
	// malformed is the number of no field. Such input costs the most,
	// since Kubernetes' decoders take some of it, and there is no telling how.
	malformed protowire.Number = 0
)

// protobufCost reads the kind from the envelope, since the same bytes may be one string or very many objects.
func protobufCost(content []byte) int {
	const typeMetaField, rawField = 1, 2
	var kind runtime.TypeMeta
	var object []byte
	for number, value := range fieldsOf(bytes.TrimPrefix(content, protobufMagic)) {
		switch number {
		case typeMetaField:
			_ = kind.Unmarshal(value) // The decoder will fail on it too.
		case rawField:
			object = value
		case malformed:
			return Max + 1
		}
	}
	goType := typeOf(schema.FromAPIVersionAndKind(kind.APIVersion, kind.Kind))
	if goType == nil {
		return len(object) * opaqueCost
	}
	return messageCost(object, goType)
}

func typeOf(kind schema.GroupVersionKind) reflect.Type {
	switch kind {
	case metav1.SchemeGroupVersion.WithKind("PartialObjectMetadata"):
		return reflect.TypeFor[metav1.PartialObjectMetadata]()
	case metav1.SchemeGroupVersion.WithKind("PartialObjectMetadataList"):
		return reflect.TypeFor[metav1.PartialObjectMetadataList]()
	}
	return scheme.Scheme.AllKnownTypes()[kind]
}

// messageCost returns what decoding into a struct takes beside the struct itself. It stops counting above Max.
func messageCost(message []byte, goType reflect.Type) (cost int) {
	fields := layoutOf(goType)
	for number, value := range fieldsOf(message) {
		f := fields[number]
		if number == malformed || (f.isMap && !isWholeEntry(value)) {
			return Max + 1
		}
		cost += f.cost + f.perByte*len(value)
		if f.message != nil {
			cost += messageCost(value, f.message)
		}
		if cost > Max {
			break
		}
	}
	return cost
}

// isWholeEntry reports whether a map's entry holds its own key and value.
// Kubernetes' decoders take any number in an entry for a length, which may reach far beyond the entry.
func isWholeEntry(entry []byte) bool {
	for number, value := range fieldsOf(entry) {
		if number == malformed || value == nil {
			return false
		}
	}
	return true
}

// fieldsOf yields the fields of a message. The value is nil for a number.
// If the message is malformed, the last field is the rest of it, under the number malformed.
func fieldsOf(message []byte) iter.Seq2[protowire.Number, []byte] {
	return func(yield func(protowire.Number, []byte) bool) {
		for len(message) > 0 {
			number, wireType, length := protowire.ConsumeField(message)
			if length < 0 {
				yield(malformed, message)
				return
			}
			var value []byte
			if _, _, tagLength := protowire.ConsumeTag(message); wireType == protowire.BytesType {
				value, _ = protowire.ConsumeBytes(message[tagLength:])
			}
			if message = message[length:]; !yield(number, value) {
				return
			}
		}
	}
}

// field says what one occurrence of a field of a message takes.
type field struct {
	cost int
	// perByte is for a value that is not looked into, and may hold an item in each of its bytes.
	perByte int
	// isMap is set for a map whose values are not numbers.
	isMap bool
	// message is the struct into which the value is decoded, or nil.
	message reflect.Type
}

var layouts = struct {
	sync.RWMutex
	byType map[reflect.Type]map[protowire.Number]field
}{byType: map[reflect.Type]map[protowire.Number]field{}}

// layoutOf returns a struct's fields by the numbers in their tags.
func layoutOf(goType reflect.Type) map[protowire.Number]field {
	layouts.RLock()
	fields, known := layouts.byType[goType]
	layouts.RUnlock()
	if known {
		return fields
	}

	fields = map[protowire.Number]field{}
	for structField := range goType.Fields() {
		// A tag reads like "bytes,2,rep,name=items".
		_, rest, _ := strings.Cut(structField.Tag.Get("protobuf"), ",")
		digits, _, _ := strings.Cut(rest, ",")
		if number, err := strconv.ParseInt(digits, 10, 32); err == nil {
			fields[protowire.Number(number)] = describe(structField.Type)
		}
	}
	layouts.Lock()
	defer layouts.Unlock()
	layouts.byType[goType] = fields
	return fields
}

func describe(goType reflect.Type) (f field) {
	switch goType.Kind() {
	case reflect.Struct:
		f.message = goType
	case reflect.Pointer:
		f = describe(goType.Elem())
		f.cost += int(goType.Elem().Size())
	case reflect.Slice:
		if item := goType.Elem(); item.Kind() != reflect.Uint8 {
			f = describe(item)
			f.cost += growth * int(item.Size())
			if item.Kind() == reflect.Int32 || item.Kind() == reflect.Int64 {
				f.perByte = f.cost
			}
		}
	case reflect.Map:
		value := describe(goType.Elem())
		f.isMap = !goType.Elem().ConvertibleTo(reflect.TypeFor[int64]())
		// A map that has just grown is less than half full.
		f.cost = int(goType.Key().Size()+goType.Elem().Size()) * 5 / 2
		// No map of Kubernetes' has a large struct as its value, but some have a list of strings.
		if value != (field{}) {
			f.perByte = int(goType.Key().Size())
		}
	default:
	}
	return f
}

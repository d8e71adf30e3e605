package decodelimit

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Policy says what happens to an API server's replies that cost more than Max.
type Policy int

const (
	// Trusted paces them. The operator has chosen the server, and may ask it for a long list.
	Trusted Policy = 0
	// Untrusted refuses them.
	Untrusted Policy = Max
)

// tiny is a length up to which a trusted server's reply is not even counted, as most replies to writes are.
const tiny = 4 << 10

type mostKey struct{}

// WithMost has the replies to a context's requests refused above a cost, whatever the Policy.
func WithMost(ctx context.Context, cost int) context.Context {
	return context.WithValue(ctx, mostKey{}, cost)
}

// Transport returns a transport that hands a reply on once it may be decoded. Watches need Serializer.
func (p Policy) Transport(next http.RoundTripper) http.RoundTripper { return transport{p, next} }

type transport struct {
	policy Policy
	next   http.RoundTripper
}

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err != nil || t.passes(request, response) {
		return response, err
	}
	content, readErr := io.ReadAll(response.Body)
	_ = response.Body.Close()
	most, given := request.Context().Value(mostKey{}).(int)
	if !given {
		most = int(t.policy)
	}
	// The client gets a failure to read from the body, as it would have without this transport.
	if readErr != nil {
		response.Body = io.NopCloser(failingReader{readErr})
		return response, nil
	}
	if err := admit(request.Context(), replyCost(content, response.Header.Get("Content-Type")), most); err != nil {
		return nil, fmt.Errorf("the server's reply is not decoded: %w", err)
	}
	response.Body = io.NopCloser(bytes.NewReader(content))
	return response, nil
}

// passes reports whether a reply is handed on as it comes.
func (t transport) passes(request *http.Request, response *http.Response) bool {
	isTiny := response.ContentLength >= 0 && response.ContentLength <= tiny
	if t.policy == Trusted && isTiny {
		return true
	}
	return response.StatusCode == http.StatusOK && request.URL.Query().Get("watch") == "true"
}

type failingReader struct{ err error }

func (f failingReader) Read([]byte) (int, error) { return 0, f.err }

func replyCost(content []byte, contentType string) int {
	contentType = strings.ToLower(contentType)
	switch {
	// We never ask for these, and a client would decode them all the same.
	case strings.Contains(contentType, "yaml") || strings.Contains(contentType, "cbor"):
		return Max + 1
	case bytes.HasPrefix(content, protobufMagic):
		return protobufCost(content)
	}
	return jsonCost(content)
}

// Serializer returns a serializer that decodes the object of a watch event once that may be decoded.
// A trusted server's events never wait: a watch decodes one at a time, and a wait would hold up all that follow.
func (p Policy) Serializer(codecs runtime.NegotiatedSerializer) runtime.NegotiatedSerializer {
	if p == Trusted {
		return codecs
	}
	return serializer{codecs, p}
}

type serializer struct {
	runtime.NegotiatedSerializer
	policy Policy
}

// DecoderToVersion implements runtime.NegotiatedSerializer.
func (s serializer) DecoderToVersion(d runtime.Decoder, version runtime.GroupVersioner) runtime.Decoder {
	return decoder{s.NegotiatedSerializer.DecoderToVersion(d, version), s.policy}
}

type decoder struct {
	next   runtime.Decoder
	policy Policy
}

// Decode implements runtime.Decoder. Only JSON and protobuf can be streamed.
func (d decoder) Decode(
	content []byte, defaults *schema.GroupVersionKind, into runtime.Object,
) (runtime.Object, *schema.GroupVersionKind, error) {
	if err := admit(context.Background(), replyCost(content, ""), int(d.policy)); err != nil {
		return nil, nil, fmt.Errorf("the object is not decoded: %w", err)
	}
	return d.next.Decode(content, defaults, into)
}

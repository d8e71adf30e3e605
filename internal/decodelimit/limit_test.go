package decodelimit

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	goruntime "runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

// etcdLimit is the size of the largest object that a real server stores.
const etcdLimit = 1536 << 10

func envelope(t testing.TB, kind string, raw []byte) []byte {
	content, err := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: kind}, Raw: raw}).Marshal()
	expect.NoError(t, err)
	return append(bytes.Clone(protobufMagic), content...)
}

func encoded(t *testing.T, object runtime.Object) []byte {
	content, err := runtime.Encode(scheme.Codecs.EncoderForVersion(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), corev1.SchemeGroupVersion), object)
	expect.NoError(t, err)
	return content
}

// emptyItems is the content of a list of any kind.
func emptyItems(count int) []byte { return bytes.Repeat([]byte{0x12, 0}, count) }

type reply struct {
	contentType string
	content     []byte
}

func (r reply) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{
		StatusCode: http.StatusOK, ContentLength: -1,
		Header: http.Header{"Content-Type": {r.contentType}}, Body: io.NopCloser(bytes.NewReader(r.content)),
	}, nil
}

func list(t *testing.T, policy Policy, r reply) error {
	client, err := corev1client.NewForConfig(&rest.Config{Host: "http://fake.invalid", Transport: policy.Transport(r), QPS: -1})
	expect.NoError(t, err)
	_, err = client.ConfigMaps("").List(t.Context(), metav1.ListOptions{})
	return err
}

// withFreshPace runs a test under the fake clock.
func withFreshPace(t *testing.T, test func(*testing.T)) {
	defer func(former *rate.Limiter) { pace = former }(pace)
	pace = rate.NewLimiter(perSecond, Max)
	synctest.Test(t, test)
}

func TestManyEmptyValuesAreRefusedInEveryEncodingBeforeTheyAreDecoded(t *testing.T) {
	const many, asProtobuf, asJSON = 256 << 10, runtime.ContentTypeProtobuf, runtime.ContentTypeJSON
	jsonList := func(item string) []byte {
		return []byte(`{"kind":"ConfigMapList","apiVersion":"v1","items":[` + strings.Repeat(item+",", many) + `{}]}`)
	}
	// A field number of over 32 bits is malformed, and Kubernetes' decoders cut it to fit.
	const overlongTag = "\x92\x80\x80\x80\x80\x01\x00"
	for name, r := range map[string]reply{
		"protobuf":                      {asProtobuf, envelope(t, "ConfigMapList", emptyItems(many))},
		"a larger kind":                 {asProtobuf, envelope(t, "PodList", emptyItems(many/10))},
		"no kind":                       {asProtobuf, envelope(t, "", emptyItems(many))},
		"garbage at the end":            {asProtobuf, envelope(t, "ConfigMapList", append(emptyItems(many), 0xff))},
		"garbage at the start":          {asProtobuf, envelope(t, "ConfigMapList", append([]byte(overlongTag), emptyItems(many)...))},
		"JSON":                          {asJSON, jsonList("{}")},
		"JSON's null":                   {asJSON, jsonList("null")},
		"JSON after a backslash":        {asJSON, bytes.Replace(jsonList("{}"), []byte(`"items"`), []byte(`"a":"\\","items"`), 1)},
		"YAML, which was not asked for": {"Application/YAML", []byte("a: &a [x]\nitems: [*a]")},
	} {
		var before, after goruntime.MemStats
		goruntime.ReadMemStats(&before)
		err := list(t, Untrusted, r)
		goruntime.ReadMemStats(&after)
		expect.Error(t, fmt.Errorf("%s: %w", name, err), "so many values", "limit of 24 MiB")
		expect.Equal(t, name+" took little memory", after.TotalAlloc-before.TotalAlloc < 8<<20, true)
	}
}

func TestAMapsEntryCannotReachBeyondItself(t *testing.T) {
	// Each entry says that its value is the 1 MiB that follow, once as a length and once as a number.
	for _, entry := range []string{"\x12\x04\x12\x80\x80\x40", "\x12\x04\x10\x80\x80\x40"} {
		padding := append([]byte("\x7a\x80\x80\x40"), make([]byte, 1<<20)...)
		content := envelope(t, "ConfigMap", append(bytes.Repeat([]byte(entry), 100), padding...))
		expect.Error(t, list(t, Untrusted, reply{runtime.ContentTypeProtobuf, content}), "so many values")
	}
}

func TestNoObjectOfARealServerIsRefused(t *testing.T) {
	// Each of these adds the smallest value that validation allows.
	for name, add := range map[string]func(c *corev1.ConfigMap, short string){
		"keys":        func(c *corev1.ConfigMap, short string) { c.Data[short] = "" },
		"binary keys": func(c *corev1.ConfigMap, short string) { c.BinaryData[short] = []byte{} },
		"finalizers":  func(c *corev1.ConfigMap, _ string) { c.Finalizers = append(c.Finalizers, "a/b") },
		"owners": func(c *corev1.ConfigMap, short string) {
			c.OwnerReferences = append(c.OwnerReferences, metav1.OwnerReference{APIVersion: "v", Kind: "k", Name: "n", UID: "u"})
		},
		"a value that looks like a list": func(c *corev1.ConfigMap, _ string) { c.BinaryData["a"] = append(c.BinaryData["a"], 0x12, 0) },
	} {
		configMap := corev1.ConfigMap{Data: map[string]string{}, BinaryData: map[string][]byte{}}
		for i := int64(0); i%20000 != 0 || configMap.Size() < etcdLimit; i++ {
			add(&configMap, strconv.FormatInt(i, 36))
		}
		cost := replyCost(encoded(t, &corev1.ConfigMapList{Items: []corev1.ConfigMap{configMap}}), "")
		expect.Equal(t, fmt.Sprint(name, " cost ", cost), cost <= Max, true)
	}
}

func TestTheCostIsNoLessThanWhatIsKept(t *testing.T) {
	keys := &corev1.ConfigMap{Data: map[string]string{}}
	for i := range 150_000 {
		keys.Data[strconv.Itoa(i)] = ""
	}
	for _, content := range [][]byte{encoded(t, keys), envelope(t, "ConfigMapList", emptyItems(30_000))} {
		var before, after goruntime.MemStats
		goruntime.GC()
		goruntime.ReadMemStats(&before)
		object, err := runtime.Decode(scheme.Codecs.UniversalDeserializer(), content)
		expect.NoError(t, err)
		goruntime.GC()
		goruntime.ReadMemStats(&after)
		goruntime.KeepAlive(object)
		kept, bound := int(after.HeapAlloc)-int(before.HeapAlloc), replyCost(content, "")+len(content)
		expect.Equal(t, fmt.Sprintf("%T keeps %d of %d", object, kept, bound), kept <= bound, true)
	}
}

func TestLargeInputsTakeTurnsAndSmallInputsDoNotWait(t *testing.T) {
	withFreshPace(t, func(t *testing.T) {
		started, tooLarge := time.Now(), reply{runtime.ContentTypeProtobuf, envelope(t, "ConfigMapList", emptyItems(50_000))}
		for range 3 {
			expect.NoError(t, list(t, Trusted, tooLarge))
		}
		const wait = 2 * time.Second * Max / perSecond
		expect.Equal(t, "the wait", time.Since(started).Round(time.Millisecond), wait)
		expect.NoError(t, list(t, Untrusted, reply{runtime.ContentTypeProtobuf, envelope(t, "ConfigMapList", emptyItems(500))}))
		expect.Equal(t, "the wait after a full page", time.Since(started).Round(time.Millisecond), wait)
	})
}

func TestYAMLIsCountedHoweverItIsWritten(t *testing.T) {
	const many = 30_000
	for _, item := range []string{"{},", "a,", "- a\n", "-\n", "-\t\n", "-\u0085", "a:\n", "? a\n", "[", "- "} {
		err := YAML([]byte("users: " + strings.Repeat(item, many)))
		expect.Error(t, fmt.Errorf("%q: %w", item, err), "so many values", "24576 values")
	}
	expect.NoError(t, YAML([]byte("token: "+strings.Repeat("a-", many)+"b # *")))
	expect.Equal(t, "an alias", errors.Is(YAML([]byte("a: &a [x]\nb: *a")), ErrAlias), true)
}

func FuzzReplyCost(f *testing.F) {
	f.Add(envelope(f, "PodList", emptyItems(3)))
	f.Add([]byte(`]}{"a\"":[1,`))
	f.Fuzz(func(t *testing.T, content []byte) {
		expect.Equal(t, "the cost is not negative", replyCost(content, "") >= 0, true)
	})
}

package cluster

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

// hostile is a server whose body for a request is its pieces one after another, until one is empty.
type hostile struct {
	code   int
	header http.Header
	piece  func(request *http.Request, number int) string

	requests, sent atomic.Int64
}

func (h *hostile) RoundTrip(request *http.Request) (*http.Response, error) {
	h.requests.Add(1)
	header := http.Header{"Content-Type": {"application/json"}}
	for name := range h.header {
		header.Set(name, h.header.Get(name))
	}
	return &http.Response{StatusCode: cmp.Or(h.code, http.StatusOK), Header: header, Body: io.NopCloser(&pieces{server: h, request: request}), Request: request}, nil
}

type pieces struct {
	server  *hostile
	request *http.Request
	number  int
	rest    strings.Reader
}

func (p *pieces) Read(buffer []byte) (int, error) {
	if err := p.request.Context().Err(); err != nil {
		return 0, err
	}
	if p.rest.Len() == 0 {
		p.rest.Reset(p.server.piece(p.request, p.number))
		p.number++
	}
	n, err := p.rest.Read(buffer)
	p.server.sent.Add(int64(n))
	return n, err
}

func once(body string) func(*http.Request, int) string {
	return func(_ *http.Request, number int) string { return body[:len(body)*max(0, 1-number)] }
}

func (h *hostile) cluster(t *testing.T) *Cluster {
	c, err := New(&rest.Config{Host: "https://target.invalid", BearerToken: "hunter2", Transport: h, QPS: -1}, Options{InFleet: true})
	expect.NoError(t, err)
	expect.Running(t, c.Run)
	return c
}

func (h *hostile) get(t *testing.T) error {
	client, err := corev1client.NewForConfig(h.cluster(t).Config("test"))
	expect.NoError(t, err)
	_, err = client.ConfigMaps("a").Get(t.Context(), "b", metav1.GetOptions{})
	return err
}

// watch returns an informer that has run for duration.
func (h *hostile) watch(t *testing.T, fieldSelector string, duration time.Duration) *Informer[string] {
	scope := Scope{Resource: corev1.SchemeGroupVersion.WithResource("configmaps"), FieldSelector: fieldSelector}
	informer, err := Watch(h.cluster(t), scope, (*corev1.ConfigMap).GetName)
	expect.NoError(t, err)
	time.Sleep(duration)
	synctest.Wait()
	return informer
}

func TestInFleetFollowsNoRedirect(t *testing.T) {
	server := &hostile{code: http.StatusTemporaryRedirect, header: http.Header{"Location": {"http://elsewhere.invalid"}}, piece: once("")}
	expect.Error(t, server.get(t))
	expect.Equal(t, "requests", server.requests.Load(), 1)
}

func TestInFleetReadsNothingAfterASwitchOfProtocols(t *testing.T) {
	server := &hostile{code: http.StatusSwitchingProtocols, piece: once("anything")}
	expect.Error(t, server.get(t), "switched protocols")
	expect.Equal(t, "bytes read", server.sent.Load(), 0)
}

func TestInFleetQuotesLittleOfAnErrorAndNeverTheToken(t *testing.T) {
	for _, body := range []string{"you sent Bearer hunter2", strings.Repeat("a", 1<<20)} {
		err := (&hostile{code: http.StatusBadGateway, piece: once(fmt.Sprintf(`{"apiVersion":"v1","kind":"Status","status":"Failure","message":%q}`, body))}).get(t)
		expect.Error(t, err)
		expect.Equal(t, "is quoted", strings.Contains(err.Error(), body), false)
	}
}

// endless returns a server whose every reply is an object that never ends.
func endless() *hostile {
	line := strings.Repeat(" ", 4095) + "\n"
	return &hostile{piece: func(_ *http.Request, number int) string {
		if number == 0 {
			return "{" + line
		}
		return line
	}}
}

func TestInFleetEndsRepliesThatHaveNoEndAndReadsThemAtALimitedRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, began := endless(), time.Now()
		client, err := corev1client.NewForConfig(server.cluster(t).Config("test"))
		expect.NoError(t, err)
		for range 5 {
			_, err := client.ConfigMaps("a").Get(t.Context(), "b", metav1.GetOptions{})
			expect.Error(t, err, "more than 8 MiB")
		}
		// 32 MiB may be read at once, and then 8 MiB a second.
		expect.Equal(t, "the time to read 40 MiB", time.Since(began).Round(10*time.Millisecond), time.Second)
	})
}

func TestInFleetEndsAStreamedOrPagedListThatHasNoEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := endless()
		// That is time enough for the streamed list, the paged list and one retry.
		expect.Error(t, server.watch(t, "", 200*time.Millisecond).Ready(), "more than 8 MiB")
		expect.Equal(t, "requests ended", server.requests.Load() > 2, true)
	})
}

func configMapJSON(name string) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"a","name":%q,"resourceVersion":"1"}}`, name)
}

func listJSON(next string, items ...string) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMapList","metadata":{"resourceVersion":"1","continue":%q},"items":[%s]}`, next, strings.Join(items, ","))
}

func TestInFleetKeepsABoundedNumberOfObjects(t *testing.T) {
	// To decode as many objects as the real limit takes a minute under the race detector.
	const realLimit, limit = 50_000, 1000
	expect.Equal(t, "the real limit", maxUntrustedObjects, realLimit)
	maxUntrustedObjects = limit
	t.Cleanup(func() { maxUntrustedObjects = realLimit })

	var made atomic.Int64
	another := func() string { return configMapJSON(fmt.Sprint("name-", made.Add(1))) }
	event := func(kind string) string { return fmt.Sprintf(`{"type":%q,"object":%s}`, kind, another()) }
	for name, piece := range map[string]func(*http.Request, int) string{
		"streamed, and then paged": func(r *http.Request, number int) string {
			if r.URL.Query().Has("watch") {
				return event("ADDED")
			} else if number > 0 {
				return ""
			}
			page := make([]string, 500)
			for i := range page {
				page[i] = another()
			}
			return listJSON("more", page...)
		},
		"said to be modified, and others to be deleted": func(r *http.Request, number int) string {
			switch query := r.URL.Query(); {
			case query.Has("sendInitialEvents"):
				return ""
			case query.Has("watch"):
				time.Sleep(time.Millisecond) // The fake clock moves on only when the store has caught up.
				return event("MODIFIED") + event("DELETED")
			}
			return once(listJSON(""))(r, number)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				informer := (&hostile{piece: piece}).watch(t, "", 10*time.Second)
				expect.Error(t, informer.Ready(), "more objects than the limit of 1000")
				expect.Equal(t, "keeps far more", len(informer.Names()) > 1.5*limit, false)
			})
		})
	}
}

func TestInFleetKeepsNoObjectThatARealServerWouldNotSend(t *testing.T) {
	for cause, name := range map[string]string{"not asked for": "other", "too long": strings.Repeat("a", 300)} {
		synctest.Test(t, func(t *testing.T) {
			informer := (&hostile{piece: once(listJSON("", configMapJSON(name)))}).watch(t, "metadata.name=wanted", 10*time.Second)
			expect.Error(t, informer.Ready(), cause)
		})
	}
}

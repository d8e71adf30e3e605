package paging

import (
	"bytes"
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func TestPagesShrinkToTheSizeOfTheObjects(t *testing.T) {
	const total = 1200
	for size, wantLimit := range map[int]int64{1000: maxPageItems, 200_000: 11} {
		item := corev1.ConfigMap{Data: map[string]string{"key": strings.Repeat("x", size)}}
		var limit int64
		list := func(_ context.Context, options metav1.ListOptions) (*corev1.ConfigMapList, error) {
			expect.Equal(t, "resourceVersion", options.ResourceVersion, "")
			limit = options.Limit
			done, _ := strconv.Atoi(options.Continue)
			page := &corev1.ConfigMapList{Items: slices.Repeat([]corev1.ConfigMap{item}, min(int(limit), total-done))}
			page.ResourceVersion = "7"
			if done+len(page.Items) < total {
				page.Continue = strconv.Itoa(done + len(page.Items))
			}
			return page, nil
		}
		visited := 0
		version, err := Each(t.Context(), list, metav1.ListOptions{ResourceVersion: "0"}, func(*corev1.ConfigMap) { visited++ })
		expect.NoError(t, err)
		expect.Equal(t, "version", version, "7")
		expect.Equal(t, "visited", visited, total)
		expect.Equal(t, "last limit", limit, wantLimit)
	}
}

// listServer has 600 small objects, and then 60 of 1 MB. It counts what is read of each page.
type listServer struct{ mostRead int }

func (s *listServer) RoundTrip(request *http.Request) (*http.Response, error) {
	const small, total = 600, 660
	next, _ := strconv.Atoi(request.URL.Query().Get("continue"))
	limit, _ := strconv.Atoi(request.URL.Query().Get("limit"))
	page, large := &corev1.ConfigMapList{}, map[string]string{"key": strings.Repeat("x", 1e6)}
	for ; len(page.Items) < limit && next < total; next++ {
		item := corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(next)}}
		if next >= small {
			item.Data = large
		}
		page.Items = append(page.Items, item)
	}
	if next < total {
		page.Continue = strconv.Itoa(next)
	}
	body := &countedBody{server: s}
	err := protobuf.NewSerializer(scheme.Scheme, scheme.Scheme).Encode(page, &body.Buffer)
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {runtime.ContentTypeProtobuf}}, Body: body}, err
}

type countedBody struct {
	bytes.Buffer
	server *listServer
	read   int
}

func (b *countedBody) Read(buffer []byte) (int, error) {
	n, err := b.Buffer.Read(buffer[:min(len(buffer), 64<<10)])
	b.read += n
	b.server.mostRead = max(b.server.mostRead, b.read)
	return n, err
}

func (*countedBody) Close() error { return nil }

func TestPageIsBoundedByTheBytesRead(t *testing.T) {
	server := &listServer{}
	client, err := corev1client.NewForConfig(&rest.Config{Host: "http://fake.invalid", Transport: LimitPages(server), QPS: -1})
	expect.NoError(t, err)
	visited := 0
	_, err = Each(t.Context(), client.ConfigMaps("").List, metav1.ListOptions{}, func(configMap *corev1.ConfigMap) {
		expect.Equal(t, "next object", configMap.Name, strconv.Itoa(visited))
		visited++
	})
	expect.NoError(t, err)
	expect.Equal(t, "visited", visited, 660)
	expect.Equal(t, "no page was read far beyond the limit", server.mostRead < maxPageBytes+1<<20, true)
}

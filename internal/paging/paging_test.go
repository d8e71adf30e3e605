package paging

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
			if page.ResourceVersion = "7"; done+len(page.Items) < total {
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

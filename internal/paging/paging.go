// Package paging lists objects while holding only one page of them. client-go's
// pager gathers or prefetches pages, and sizes them by count alone.
package paging

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/credkeeper/credkeeper/internal/decodelimit"
)

const (
	firstPageItems = 16
	maxPageItems   = 500
	// pageBytes is the size at which later pages aim.
	pageBytes = 2 << 20
	// maxPageBytes is where reading a page stops, to ask for a smaller one.
	maxPageBytes = 2 * pageBytes
	// maxPageCost is the same for what decoding a page would take.
	maxPageCost = decodelimit.Max / 2
)

// Each calls visit for every object of a consistent list, and returns the list's
// resourceVersion. T is a pointer to the list's item type. list must send through LimitPages.
func Each[T, L runtime.Object](
	ctx context.Context,
	list func(context.Context, metav1.ListOptions) (L, error),
	options metav1.ListOptions,
	visit func(T),
) (string, error) {
	// With resourceVersion=0 a server ignores the limit and sends everything.
	options.ResourceVersion, options.ResourceVersionMatch = "", ""
	options.Limit, options.Continue = firstPageItems, ""
	// growth is the most by which the number of items may multiply from one page to the next.
	growth := int64(maxPageItems)
	for {
		limit, pageCtx := &byteLimit{left: maxPageBytes}, ctx
		canShrink := options.Limit > 1
		if canShrink {
			pageCtx = decodelimit.WithMost(context.WithValue(ctx, byteLimitKey{}, limit), maxPageCost)
		}
		page, err := list(pageCtx, options)
		if canShrink && (limit.exceeded() || errors.Is(err, decodelimit.ErrTooManyValues)) {
			// Large objects have followed small ones, and may do so again: retry with one item, and grow slowly.
			options.Limit, growth = 1, 2
			continue
		}
		if err != nil {
			return "", err
		}
		err = meta.EachListItem(page, func(item runtime.Object) error {
			visit(item.(T))
			return nil
		})
		if err != nil {
			return "", err
		}
		position, err := meta.ListAccessor(page)
		if err != nil {
			return "", err
		}
		options.Continue = position.GetContinue()
		if options.Continue == "" {
			return position.GetResourceVersion(), nil
		}
		options.Limit = min(nextLimit(page), growth*options.Limit)
	}
}

// nextLimit returns how many items of this page's average size fit in pageBytes.
func nextLimit(page runtime.Object) int64 {
	sized, ok := page.(interface{ Size() int })
	if !ok || meta.LenList(page) == 0 {
		return maxPageItems
	}
	return int64(min(maxPageItems, 1+pageBytes*meta.LenList(page)/sized.Size()))
}

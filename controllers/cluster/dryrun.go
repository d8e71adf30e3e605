package cluster

import (
	"bytes"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"
)

// dryRun answers each write as if it had succeeded, without sending it.
type dryRun struct{ next http.RoundTripper }

var writeVerbs = map[string]string{
	http.MethodPost:   "create",
	http.MethodPut:    "update",
	http.MethodPatch:  "patch",
	http.MethodDelete: "delete",
}

// reviewGroups hold the resources whose POST is a question, and stores nothing.
var reviewGroups = []string{"/apis/authentication.k8s.io/v1", "/apis/authorization.k8s.io/v1"}

func (d dryRun) RoundTrip(request *http.Request) (*http.Response, error) {
	verb, isWrite := writeVerbs[request.Method]
	isReview := slices.ContainsFunc(reviewGroups, func(group string) bool {
		return strings.HasSuffix(path.Dir(request.URL.Path), group)
	})
	if !isWrite || isReview {
		return d.next.RoundTrip(request)
	}
	klog.FromContext(request.Context()).Info("Dry run, not sending a write", "verb", verb, "path", request.URL.Path)

	// A create or an update is answered with its own body, and any other write with a plain success.
	contentType := runtime.ContentTypeJSON
	body := []byte(`{"apiVersion":"v1","kind":"Status","status":"Success"}`)
	if request.Body != nil {
		defer func() { _ = request.Body.Close() }()
		if request.Method == http.MethodPost || request.Method == http.MethodPut {
			sent, err := io.ReadAll(request.Body)
			if err != nil {
				return nil, err
			}
			contentType, body = request.Header.Get("Content-Type"), sent
		}
	}
	return &http.Response{
		StatusCode: http.StatusOK,
		Header:     http.Header{"Content-Type": {contentType}},
		Body:       io.NopCloser(bytes.NewReader(body)),
		Request:    request,
	}, nil
}

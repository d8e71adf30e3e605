// Package fakeapi is an API server in memory, for unit tests. It uses no
// socket, so it runs under the fake clock of testing/synctest. It knows
// resourceVersions and selectors, and nothing of admission or authorization.
package fakeapi

import (
	"bytes"
	"crypto/ecdsa"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
)

// Request is one call to the server.
type Request struct {
	// Verb is "stream" for a streamed list, and "dry-run" for any write that asks for that.
	Verb, Resource, Namespace, Name string
	FieldSelector, FieldManager     string
	// Token is the bearer token, if there is one.
	Token string
	// Object is the body, if there is one.
	Object runtime.Object
}

// Interceptor may answer a request with an object or an error. With neither, the
// store answers, and sees any change to the request's Object.
type Interceptor func(Request) (runtime.Object, error)

// Server is an http.RoundTripper.
type Server struct {
	mu        sync.Mutex
	store     store
	tokens    tokens
	requests  []Request
	intercept Interceptor
	skew      time.Duration
	// pagedOnly refuses streamed lists.
	pagedOnly bool
}

// New returns an empty server.
func New() *Server {
	return &Server{
		store:  store{objects: map[key]Object{}, watchers: map[*watcher]bool{}},
		tokens: tokens{users: map[string]string{}, signedBy: map[string]string{}, keys: map[string]*ecdsa.PrivateKey{}},
	}
}

// Config returns a client configuration for the server.
func (s *Server) Config() *rest.Config {
	return &rest.Config{Host: "http://fake.invalid", Transport: s, QPS: -1}
}

// Intercept puts a function before the store, in place of any earlier one.
func (s *Server) Intercept(intercept Interceptor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = intercept
}

// Fail answers err to each request with the given verb and resource.
func (s *Server) Fail(verb, resource string, err error) {
	s.Intercept(func(r Request) (runtime.Object, error) {
		if r.Verb == verb && r.Resource == resource {
			return nil, err
		}
		return nil, nil
	})
}

// SetSkew puts the server's clock ahead of the client's.
func (s *Server) SetSkew(skew time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.skew = skew
}

// RefuseStreamedLists makes the server one that can only page.
func (s *Server) RefuseStreamedLists() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pagedOnly = true
}

// CutStreamedLists ends each streamed list after its first object.
func (s *Server) CutStreamedLists() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.store.cutLists = true
}

// Requests returns the calls so far for a resource, with any of the verbs.
func (s *Server) Requests(resource string, verbs ...string) []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.requests), func(r Request) bool {
		return r.Resource != resource || !slices.Contains(verbs, r.Verb)
	})
}

// RoundTrip implements http.RoundTripper.
func (s *Server) RoundTrip(httpRequest *http.Request) (*http.Response, error) {
	request, err := parse(httpRequest)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.requests = append(s.requests, request)
	intercept := s.intercept
	s.mu.Unlock()

	var reply runtime.Object
	if intercept != nil {
		reply, err = intercept(request)
	}
	if cause := httpRequest.Context().Err(); cause != nil {
		return nil, cause
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	response := &http.Response{StatusCode: http.StatusOK, Request: httpRequest, Header: http.Header{
		"Content-Type": {runtime.ContentTypeJSON},
		"Date":         {time.Now().Add(s.skew).UTC().Format(http.TimeFormat)},
	}}
	switch filter := filterOf(request, httpRequest); {
	case reply != nil || err != nil:
	case request.Resource == "selfsubjectreviews":
		reply, err = s.tokens.review(request)
	case request.Resource == "jwks":
		reply, err = s.tokens.keySet()
	case request.Resource == "serviceaccounts/token" && s.tokens.signer != "":
		reply, err = s.tokens.issue(request)
	case request.Verb == "discover" && request.Name != "":
		reply, err = s.store.group(request.Name)
	case request.Verb == "discover":
		reply = &metav1.APIVersions{Versions: []string{"v1"}}
	case request.Verb == "stream" && s.pagedOnly:
		err = apierrors.NewBadRequest("lists are not streamed")
	case request.Verb == "watch" || request.Verb == "stream":
		version := httpRequest.URL.Query().Get("resourceVersion")
		response.Body = s.store.watch(httpRequest.Context(), filter, version, request.Verb == "stream")
		return response, nil
	default:
		reply, err = s.store.serve(request, filter)
	}
	s.tokens.note(request, reply)
	if status := new(apierrors.StatusError); errors.As(err, &status) {
		failure := status.Status()
		failure.APIVersion, failure.Kind = "v1", "Status"
		reply, response.StatusCode = &failure, int(failure.Code)
	} else if err != nil {
		return nil, err
	}
	body, err := json.Marshal(reply)
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, err
}

func parse(r *http.Request) (Request, error) {
	parts := strings.Split(strings.Trim(r.URL.Path, "/"), "/")
	if r.URL.Path == "/api" {
		return Request{Verb: "discover"}, nil
	}
	if len(parts) == 2 && parts[0] == "apis" {
		return Request{Verb: "discover", Name: parts[1]}, nil
	}
	if r.URL.Path == "/openid/v1/jwks" {
		return Request{Verb: "get", Resource: "jwks"}, nil
	}
	parts = parts[map[string]int{"api": 2, "apis": 3}[parts[0]]:]
	var request Request
	if len(parts) > 2 && parts[0] == "namespaces" {
		request.Namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "", "")
	request.Resource, request.Name = strings.TrimSuffix(parts[0]+"/"+parts[2], "/"), parts[1]
	request.Verb = map[string]string{"GET": "get", "POST": "create", "PUT": "update", "DELETE": "delete"}[r.Method]
	switch {
	case r.URL.Query().Has("dryRun"):
		request.Verb = "dry-run"
	case r.URL.Query().Has("sendInitialEvents"):
		request.Verb = "stream"
	case r.URL.Query().Has("watch"):
		request.Verb = "watch"
	case request.Verb == "get" && request.Name == "":
		request.Verb = "list"
	}
	request.FieldSelector = r.URL.Query().Get("fieldSelector")
	request.FieldManager = r.URL.Query().Get("fieldManager")
	request.Token = strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	if r.Body == nil {
		return request, nil
	}
	body, err := io.ReadAll(r.Body)
	if err == nil {
		request.Object, err = runtime.Decode(scheme.Codecs.UniversalDeserializer(), body)
	}
	return request, err
}

package fakeapi

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	jose "gopkg.in/go-jose/go-jose.v2"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// tokens is the server's part in issuing and accepting service-account tokens.
type tokens struct {
	// users has the user of each token that has been handed out, also by an Interceptor.
	users map[string]string
	// signedBy has the ID of the key of each token that the server has signed itself.
	signedBy map[string]string
	keys     map[string]*ecdsa.PrivateKey
	signer   string
	accepted []string
}

// SetKeys has the server answer token requests itself. It signs with one key, and accepts and lists some.
// A key is made at the first use of its ID.
func (s *Server) SetKeys(signer string, accepted ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range append([]string{signer}, accepted...) {
		if s.tokens.keys[id] == nil {
			s.tokens.keys[id], _ = ecdsa.GenerateKey(elliptic.P256(), rand.Reader) // It cannot fail.
		}
	}
	s.tokens.signer, s.tokens.accepted = signer, accepted
}

// Void has the server reject a token that it has handed out.
func (s *Server) Void(token string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.tokens.users, token)
}

func (t *tokens) issue(request Request) (runtime.Object, error) {
	asked := request.Object.(*authenticationv1.TokenRequest)
	key := jose.SigningKey{Algorithm: jose.ES256, Key: jose.JSONWebKey{KeyID: t.signer, Key: t.keys[t.signer]}}
	signer, err := jose.NewSigner(key, nil)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	expires := now.Add(time.Duration(*asked.Spec.ExpirationSeconds) * time.Second)
	audiences, _ := json.Marshal(asked.Spec.Audiences) // Strings cannot fail.
	signed, err := signer.Sign(fmt.Appendf(nil, `{"aud":%s,"iat":%d,"exp":%d}`, audiences, now.Unix(), expires.Unix()))
	if err != nil {
		return nil, err
	}
	asked.Status.ExpirationTimestamp = metav1.NewTime(expires)
	asked.Status.Token, err = signed.CompactSerialize()
	t.signedBy[asked.Status.Token] = t.signer
	return asked, err
}

// note remembers the token in a reply.
func (t *tokens) note(request Request, reply runtime.Object) {
	if granted, isToken := reply.(*authenticationv1.TokenRequest); isToken {
		t.users[granted.Status.Token] = "system:serviceaccount:" + request.Namespace + ":" + request.Name
	}
}

func (t *tokens) review(request Request) (runtime.Object, error) {
	key, signedHere := t.signedBy[request.Token]
	if t.users[request.Token] == "" || (signedHere && !slices.Contains(t.accepted, key)) {
		return nil, apierrors.NewUnauthorized("Unauthorized")
	}
	review := request.Object.(*authenticationv1.SelfSubjectReview)
	review.Status.UserInfo.Username = t.users[request.Token]
	return review, nil
}

func (t *tokens) keySet() (runtime.Object, error) {
	if t.signer == "" {
		return nil, apierrors.NewForbidden(corev1.Resource("jwks"), "", errors.New("the server has no keys"))
	}
	var set jose.JSONWebKeySet
	for _, id := range t.accepted {
		set.Keys = append(set.Keys, jose.JSONWebKey{KeyID: id, Key: t.keys[id].Public()})
	}
	content, err := json.Marshal(set)
	return &runtime.Unknown{Raw: content, ContentType: runtime.ContentTypeJSON}, err
}

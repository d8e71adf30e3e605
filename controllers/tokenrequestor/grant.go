package tokenrequestor

import (
	"context"
	"fmt"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/loop"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// grant implements renewal.Grant for a token that is bound to the Secret which holds it.
type grant struct {
	requestor  *requestor
	secret     metav1.Object
	wanted     request
	accountUID types.UID
}

// Terms is part of the stored checksum, so its form must never change.
func (g grant) Terms() string {
	seconds, audiences := int64(g.wanted.ttl.Seconds()), strings.Join(g.wanted.audiences, ",")
	return fmt.Sprintf("%s %s %d %s", g.accountUID, g.wanted.key, seconds, audiences)
}

func (g grant) account() cache.ObjectName {
	return cache.NewObjectName(g.secret.GetNamespace(), g.wanted.account)
}

func (g grant) ServerTime(ctx context.Context) (time.Time, error) {
	return g.requestor.cluster.Now(ctx)
}

func (g grant) RequestToken(ctx context.Context) (*authenticationv1.TokenRequest, error) {
	client := g.requestor.client
	granted, err := tokenrequest.Create(ctx, client, g.account(), g.secret, g.wanted.ttl, g.wanted.audiences)
	return granted, loop.Classify(err)
}

func (g grant) Put(s *corev1.Secret, token string) error {
	s.Data[g.wanted.key] = []byte(token)
	return nil
}

func (g grant) TokenIn(s *corev1.Secret) (string, error) { return string(s.Data[g.wanted.key]), nil }

func (grant) RenewsEarly() bool { return false }

func (grant) Summarize(s *corev1.Secret) renewal.Secret { return summarize(s).Secret }

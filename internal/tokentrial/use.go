// Package tokentrial finds out whether a service-account token works, by using it or by checking its signature.
// Its errors quote neither the token nor the server, so they may go into an Event.
package tokentrial

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authenticationv1client "k8s.io/client-go/kubernetes/typed/authentication/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/newconn"
)

const timeout = 10 * time.Second

// ErrRejected is in the error for a token that is known not to work. Any other error proves nothing of the token.
var ErrRejected = errors.New("the token is not accepted")

const proxyHint = "If a proxy such as Rancher's is in front of the API server, have it pass on " +
	"ServiceAccount tokens, or use the API server's own address"

// Use sends one request with a token, over a new connection that trusts only ca, and checks that the server takes
// it for the account. An empty ca stands for the system's roots. config must come from Cluster.Config.
func Use(ctx context.Context, config *rest.Config, account cache.ObjectName, token, ca string) error {
	return use(ctx, config, account, newconn.Identity{Token: token, CA: &ca})
}

// UseWithOwnCA is Use for a token that comes with no CA. It trusts the server as the Cluster does.
func UseWithOwnCA(ctx context.Context, config *rest.Config, account cache.ObjectName, token string) error {
	return use(ctx, config, account, newconn.Identity{Token: token})
}

func use(ctx context.Context, config *rest.Config, account cache.ObjectName, as newconn.Identity) error {
	// With no token, the request would go out under the Cluster's own credentials.
	if as.Token == "" {
		return fmt.Errorf("%w: it is empty, so something other than the API server may have answered", ErrRejected)
	}
	client, err := authenticationv1client.NewForConfig(config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(newconn.With(ctx, as), timeout)
	defer cancel()
	user := "system:serviceaccount:" + account.Namespace + ":" + account.Name
	whoAmI := &authenticationv1.SelfSubjectReview{}
	review, err := client.SelfSubjectReviews().Create(ctx, whoAmI, metav1.CreateOptions{})
	switch {
	case err == nil && review.Status.UserInfo.Username == user:
		return nil
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "User "+strconv.Quote(user)):
		// RBAC may withhold even this request, and its refusal names the user whom the token has proved.
		return nil
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("%w: the server answers 401. %s", ErrRejected, proxyHint)
	case err == nil || apierrors.IsForbidden(err):
		return fmt.Errorf("%w: the server does not take it for the account %s. %s", ErrRejected, account, proxyHint)
	}
	return unanswered("using the token", err)
}

// failure is a request that got no verdict. It keeps the cause for errors.Is and errors.As, and does not quote it.
type failure struct {
	text  string
	cause error
}

func (f failure) Error() string { return f.text }
func (f failure) Unwrap() error { return f.cause }

func unanswered(action string, err error) error {
	var status apierrors.APIStatus
	switch {
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return failure{action + ": the CA does not verify the server's certificate for this address", err}
	case errors.As(err, &status) && status.Status().Code >= http.StatusMultipleChoices:
		return failure{fmt.Sprintf("%s: the server answers with the status %d", action, status.Status().Code), err}
	}
	return failure{action + ": a new connection gets no answer from the API server. " +
		"A front that demands a client certificate has that effect too", err}
}

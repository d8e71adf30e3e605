package tokenrequest

import (
	"context"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
)

// Create requests a token that stops working once the Secret boundTo is deleted.
// That Secret must be in the account's namespace.
func Create(
	ctx context.Context,
	client corev1client.ServiceAccountsGetter,
	account cache.ObjectName,
	boundTo metav1.Object,
	ttl time.Duration,
	audiences []string,
) (*authenticationv1.TokenRequest, error) {
	return client.ServiceAccounts(account.Namespace).CreateToken(ctx, account.Name, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{
			Audiences:         audiences,
			ExpirationSeconds: new(int64(ttl.Seconds())),
			BoundObjectRef: &authenticationv1.BoundObjectReference{
				APIVersion: "v1", Kind: "Secret", Name: boundTo.GetName(), UID: boundTo.GetUID(),
			},
		},
	}, metav1.CreateOptions{})
}

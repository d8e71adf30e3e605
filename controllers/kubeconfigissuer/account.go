package kubeconfigissuer

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/loop"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// account is all that the cache keeps of a ServiceAccount. The zero value consents to nothing.
type account struct {
	uid types.UID
	// issueTo lists the requests that may have the account's tokens.
	issueTo string
}

func summarizeAccount(object *metav1.PartialObjectMetadata) account {
	issueTo := tokenrequest.Annotation(object, issued.ConsentAnnotation, tokenrequest.MaxList)
	return account{uid: object.UID, issueTo: issueTo}
}

// isCut reports whether a summary lacks the end of a long list of consent.
func (a account) isCut() bool { return len(a.issueTo) > tokenrequest.MaxList }

func (a account) consents(request cache.ObjectName) bool { return issued.Consents(a.issueTo, request) }

// cachedAccount returns what the cache has of an account, which is the zero account if that is missing.
// known is false if only the server can tell: the cache is disabled, or has just a part of the consent.
func (i *issuer) cachedAccount(name cache.ObjectName) (cached account, known bool) {
	cached, knowledge := i.accounts.Peek(name)
	return cached, knowledge != cluster.Unknown && !cached.isCut()
}

// readAccount asks the server, and returns the zero account for one that is missing.
func (i *issuer) readAccount(ctx context.Context, name cache.ObjectName) (account, error) {
	live, err := i.client.ServiceAccounts(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	switch {
	case loop.IsGone(err):
		return account{}, nil
	case err != nil:
		return account{}, err
	}
	return account{uid: live.UID, issueTo: live.Annotations[issued.ConsentAnnotation]}, nil
}

package tokenrequestor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/loop"
)

const (
	// maxWatchedAccounts is in how many listed namespaces accounts are watched. A second watch in more would pass the chart's memory limit.
	maxWatchedAccounts = 500
	// Beyond that, an account is read this often, and one that is missing more often.
	pollAccount        = 5 * time.Minute
	pollMissingAccount = time.Minute
)

func (r *requestor) sync(ctx context.Context, term *renewal.Term, name cache.ObjectName) (loop.Result, error) {
	s, _, err := r.secrets.Of(name.Namespace).Get(ctx, name)
	if err != nil {
		return loop.Result{}, err
	}
	account := cache.NewObjectName(name.Namespace, s.annotations.account)
	return term.Sync(name, s.Secret, account, func(c *renewal.Sync) (loop.Result, error) { return r.keepFresh(ctx, c, s, account) })
}

func (r *requestor) keepFresh(ctx context.Context, c *renewal.Sync, s secret, account cache.ObjectName) (loop.Result, error) {
	wanted, flaws := s.annotations.parse(r.config)
	if problem := cmp.Or(flaws.String(), s.Unusable); problem != "" {
		c.Refuse(ctx, "TokenRequestInvalid", renewal.TokenStays+problem)
		return loop.Result{}, nil
	}
	accountUID, found, err := r.accountUID(ctx, account)
	if errors.Is(err, errAccountsUnsynced) {
		return loop.Result{RequeueAfter: time.Second}, nil // Readiness tells why, if this lasts.
	} else if err != nil {
		return loop.Result{}, err
	}
	if !found {
		c.Refuse(ctx, "ServiceAccountMissing", renewal.TokenStays+
			fmt.Sprintf("the ServiceAccount %q does not exist: create it, or correct %s", wanted.account, accountAnnotation))
		return r.pollWithin(pollMissingAccount, 0), nil
	}
	holder := &metav1.ObjectMeta{Namespace: c.Name.Namespace, Name: c.Name.Name, UID: s.UID}
	result, err := r.renewer.KeepFresh(ctx, c, grant{requestor: r, secret: holder, wanted: wanted, accountUID: accountUID})
	return r.pollWithin(pollAccount, result.RequeueAfter), err
}

var errAccountsUnsynced = errors.New("the account may yet be in the first list")

func (r *requestor) accountUID(ctx context.Context, name cache.ObjectName) (uid types.UID, found bool, err error) {
	if r.accounts == nil {
		account, err := r.client.ServiceAccounts(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return "", false, nil
		}
		return account.UID, err == nil, err
	}
	accounts := r.accounts.Of(name.Namespace)
	if !r.accounts.Synced(name.Namespace) && !accounts.Has(name) {
		return "", false, errAccountsUnsynced
	}
	return accounts.Get(ctx, name)
}

// pollWithin has a Secret synced again when it is due, or after period if its account is not watched. A due of zero is never.
func (r *requestor) pollWithin(period, due time.Duration) loop.Result {
	if r.accounts == nil && (due == 0 || due > period) {
		return loop.Result{RequeueAfter: period}
	}
	return loop.Result{RequeueAfter: due}
}
